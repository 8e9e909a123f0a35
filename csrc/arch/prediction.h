/* A GGUF's last layers may be those that predict several tokens. They count in its block_count, and
 * transformers has no place for them. */
#ifndef WB_ARCH_PREDICTION_H
#define WB_ARCH_PREDICTION_H

#include "arch/converter.h"

/* The number of layers before them. */
uint32_t wb_main_layers(const wb_scope *settings);
/* A model with GGUF names, less those layers; or the model itself. */
const wb_model *wb_without_prediction_layers(wb_converter *converter, const wb_model *model);

#endif
