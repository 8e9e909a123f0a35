/* What llama.cpp expects of a model's types: the tensors that it never quantizes, the types that
 * it cannot run, and the keys that label the result. */
#ifndef WB_WRITE_LLAMA_CPP_H
#define WB_WRITE_LLAMA_CPP_H

#include "arch/roles.h"
#include "write/choose.h"

/* Whether the model has an architecture and its hyperparameters under GGUF's keys. */
bool wb_is_for_llama_cpp(const wb_model *model);
/* False for norms, biases, routers, position tables and the like. */
bool wb_llama_cpp_quantizes(const wb_tensor *tensor);
/* Whether it can multiply by a matrix of weights in this encoding, if it can load one. */
bool wb_llama_cpp_multiplies(const wb_encoding *encoding);
/* The tensor's group, in which an embedding that is also the head counts as the head. */
wb_role_group wb_llama_cpp_group(const wb_model *model, const wb_tensor *tensor);
/* For a chooser that goes by GGUF's names; the error calls it `chooser`. */
WB_CHECKED wb_status wb_require_gguf_names(const wb_model *model, const char *chooser,
                                           wb_error *err);

/* The chooser for the tensors that llama.cpp does not quantize. */
WB_CHECKED wb_status wb_choose_for_llama_cpp(wb_choices *choices, wb_error *err);
/* Reports chosen types that llama.cpp would crash on, or run badly. */
void wb_note_losses_in_llama_cpp(const wb_choices *choices);
/* Brings the planned model's file type and quantization version up to date. */
WB_CHECKED wb_status wb_label_for_llama_cpp(const wb_choices *choices, wb_model *planned,
                                            wb_error *err);
/* Sets each key that wb_label_for_llama_cpp might, so that the header can be measured first. */
WB_CHECKED wb_status wb_add_every_label(const wb_choices *choices, wb_model *model, wb_error *err);

#endif
