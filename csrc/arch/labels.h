/* The keys by which people, and llama.cpp's tools, tell one GGUF from another. */
#ifndef WB_ARCH_LABELS_H
#define WB_ARCH_LABELS_H

#include "arch/converter.h"

/* Sets general.size_label, and general.type and general.name where `to` lacks them. */
void wb_label_model(wb_converter *converter, const wb_model *from, wb_model *to);

#endif
