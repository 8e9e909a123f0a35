/* What llama.cpp expects of a model's types: the tensors that it never quantizes, and the keys
 * that label the result. */
#ifndef WB_WRITE_LLAMA_CPP_H
#define WB_WRITE_LLAMA_CPP_H

#include "write/choose.h"

/* Whether the model has an architecture and its hyperparameters under GGUF's keys. */
bool wb_is_for_llama_cpp(const wb_model *model);
/* False for norms, biases, routers, position tables and the like. */
bool wb_llama_cpp_quantizes(const wb_tensor *tensor);

/* The chooser for the tensors that llama.cpp does not quantize. */
WB_CHECKED wb_status wb_choose_for_llama_cpp(wb_choices *choices, wb_error *err);
/* Brings the planned model's file type and quantization version up to date. */
WB_CHECKED wb_status wb_label_for_llama_cpp(const wb_choices *choices, wb_model *planned,
                                            wb_error *err);

#endif
