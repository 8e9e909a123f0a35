/* Hyperparameters: the 64-byte record, upstream's extension record, and their GGUF keys. */
#ifndef WB_FORMATS_P64_HPARAMS_H
#define WB_FORMATS_P64_HPARAMS_H

#include "formats/p64/names.h"

typedef enum wb_p64_field {
    /* The record as specified. */
    WB_P64_N_LAYER,
    WB_P64_N_EMBD,
    WB_P64_N_HEAD,
    WB_P64_N_KV_HEAD,
    WB_P64_VOCAB_SIZE,
    WB_P64_ROPE_FREQ_BASE,
    WB_P64_ROPE_SCALE,
    /* What revision 2 keeps in its reserved bytes. */
    WB_P64_HEAD_DIM,
    WB_P64_HEAD_DIM_SWA,
    WB_P64_SLIDING_WINDOW,
    WB_P64_SHARED_KV_LAYERS,
    WB_P64_LOGIT_SOFTCAP,
    WB_P64_ARCHITECTURE,
    WB_P64_ARCH_FLAGS,
    /* Only in an extension record. */
    WB_P64_SSM_CONV_KERNEL,
    WB_P64_SSM_STATE_SIZE,
    WB_P64_SSM_GROUP_COUNT,
    WB_P64_SSM_TIME_STEP_RANK,
    WB_P64_SSM_INNER_SIZE,
    WB_P64_FULL_ATTENTION_INTERVAL,
    WB_P64_EXPERT_COUNT,
    WB_P64_EXPERT_USED_COUNT,
    WB_P64_FIELD_COUNT,

    WB_P64_SPECIFIED_FIELDS = WB_P64_HEAD_DIM,
    WB_P64_RECORD_FIELDS = WB_P64_SSM_CONV_KERNEL
} wb_p64_field;

typedef struct wb_p64_hparams {
    uint32_t words[WB_P64_FIELD_COUNT]; /* a float as its bits; 0 where there is no value */
    wb_str ple; /* the extension record's per-layer embedding settings, or empty */
} wb_p64_hparams;

enum { WB_P64_PLE_SIZE = 636 };

const char *wb_p64_field_name(wb_p64_field field);
bool wb_p64_field_is_float(wb_p64_field field);

/* Adds what the file holds to the model's metadata. */
WB_CHECKED wb_status wb_p64_expose_hparams(wb_model *model, const wb_p64_hparams *hparams,
                                           wb_p64_profile profile, wb_error *err);
/* What the model's metadata says, and nothing else. */
wb_p64_hparams wb_p64_stated_hparams(const wb_model *model);
/* What a writer stores: the same, completed from the tensors and the profile's defaults. */
wb_p64_hparams wb_p64_complete_hparams(const wb_model *model, wb_p64_profile profile, int revision,
                                       wb_role_finder *find_role);
/* Whether a file with these hyperparameters gives this metadata entry's value back. */
bool wb_p64_hparams_hold(const wb_p64_hparams *hparams, const wb_model *model, wb_str key,
                         const wb_value *value);

/* The extension record, which a locator in the header's reserved bytes points at. */

bool wb_p64_needs_extension(const wb_p64_hparams *hparams);
/* Finds the record within the tokenizer's section, checks it and adds its fields. `*record` is
 * empty if there is no locator. */
WB_CHECKED wb_status wb_p64_read_extension(wb_str locator, wb_str section, wb_p64_hparams *hparams,
                                           wb_str *record, wb_error *err);
void wb_p64_put_extension(wb_buffer *out, const wb_p64_hparams *hparams);
void wb_p64_put_locator(wb_buffer *out, size_t offset, size_t record_size);
int wb_p64_extension_revision(size_t record_size);

#endif
