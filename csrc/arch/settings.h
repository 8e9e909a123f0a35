/* From config.json to GGUF's hyperparameters, and back. */
#ifndef WB_ARCH_SETTINGS_H
#define WB_ARCH_SETTINGS_H

#include "arch/converter.h"

/* A model that holds the config's settings under GGUF's keys, and the tensors that are computed
 * from it; NULL after a failure. It refuses a config that llama.cpp would run otherwise than
 * transformers does. Losses go to `report`, which may be NULL. */
wb_model *wb_settings_of_config(wb_converter *converter, wb_fields config, wb_report *report);
/* Puts the model's own keys in place of the config's, since they are later edits. */
void wb_apply_edited_settings(wb_converter *converter, const wb_model *model, wb_model *settings);

/* The config for a model's metadata, and its tensors with GGUF names. */
wb_json *wb_config_of_settings(wb_converter *converter, const wb_model *model);
/* The first key that it needs and the model lacks, or NULL. */
const char *wb_missing_setting(wb_converter *converter, const wb_model *model);
/* A config says more than the metadata, so it is kept as far as the two agree. */
wb_json *wb_reconcile_config(wb_converter *converter, wb_fields original, const wb_json *derived);

/* Whether a tensor with a GGUF name is computed from the config. */
bool wb_is_generated(const wb_family *family, wb_str name);
/* The config's words for the settings that an expression over GGUF's keys reads. */
const char *wb_config_terms(const wb_family *family, const wb_json *expression);

#endif
