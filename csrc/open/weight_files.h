/* Which of a folder's files are its weights. */
#ifndef WB_OPEN_WEIGHT_FILES_H
#define WB_OPEN_WEIGHT_FILES_H

#include "os/path.h"

/* The key of config.json that names the weights, where they are not under the usual name. */
#define WB_WEIGHTS_KEY "transformers_weights"

/* Whether a file of this name could be chosen. */
bool wb_is_weight_file(const char *name);
/* Whether the choice depends on the folder's config.json. */
bool wb_weights_need_config(const wb_listing *folder);
/* The file to open, or NULL if there is none. `config` is the text of config.json, or empty. */
WB_CHECKED wb_status wb_choose_weights(const wb_listing *folder, wb_str config, const char **out,
                                       wb_error *err);

#endif
