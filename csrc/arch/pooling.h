/* How an embedding model makes one vector of a text: the modules that sentence-transformers lists
 * in a folder, and GGUF's <architecture>.pooling_type. */
#ifndef WB_ARCH_POOLING_H
#define WB_ARCH_POOLING_H

#include "arch/converter.h"

/* Sets the key unless `to` has it. With `keeps_files`, it also keeps the modules' files as keys. */
void wb_pooling_to_keys(wb_converter *converter, const wb_model *from, wb_model *to,
                        bool keeps_files);
/* Gives back the files that were kept, and makes them say what the key does. `from` has the keys,
 * and `to` its config.json. */
void wb_pooling_to_files(wb_converter *converter, const wb_model *from, wb_model *to);
/* Takes out the files that the model also has as keys. */
void wb_remove_kept_files(wb_converter *converter, wb_model *model);

#endif
