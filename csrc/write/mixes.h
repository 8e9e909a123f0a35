/* What llama.cpp expects of a quantized model: its named mixes of encodings, the tensors that it
 * never quantizes, and the keys that label the result. */
#ifndef WB_WRITE_MIXES_H
#define WB_WRITE_MIXES_H

#include "model/model.h"

typedef struct wb_mix wb_mix;

/* A mix, and what its choices depend on in one model. */
typedef struct wb_mixer {
    const wb_mix *mix;
    wb_buffer value_layers; /* of uint64_t, sorted: the layer of each value projection */
    uint64_t layers;
    bool tied, falcon, eight_experts, seventy_billion;
} wb_mixer;

/* NULL if the name, in any letter case, is no mix's. */
const wb_mix *wb_mix_find(const char *name);
WB_CHECKED wb_status wb_mixer_start(wb_mixer *mixer, const wb_mix *mix, const wb_model *model,
                                    wb_error *err);
/* For a tensor that llama.cpp quantizes. A fallback for rows that do not fit is reported. */
const wb_encoding *wb_mixer_choose(const wb_mixer *mixer, const wb_tensor *tensor,
                                   wb_report *report);
void wb_mixer_free(wb_mixer *mixer);

/* Whether the model has an architecture and its hyperparameters under GGUF's keys. */
bool wb_is_for_llama_cpp(const wb_model *model);
/* False for norms, biases, routers, position tables and the like. */
bool wb_llama_cpp_quantizes(const wb_tensor *tensor);

#define WB_FILE_TYPE_KEY "general.file_type"

/* Sets the file type, to the mix's or else that of most weights, and the quantization version. */
WB_CHECKED wb_status wb_label_file_type(wb_model *model, const wb_mix *mix, wb_error *err);

#endif
