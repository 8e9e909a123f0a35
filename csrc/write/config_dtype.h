/* transformers casts every weight to the dtype that the config names, so that must follow them. */
#ifndef WB_WRITE_CONFIG_DTYPE_H
#define WB_WRITE_CONFIG_DTYPE_H

#include "write/choose.h"

/* Names the type to which all the matrices were cast, or float32 if a merge is kept in that. */
WB_CHECKED wb_status wb_update_config_dtype(const wb_choices *choices, wb_model *planned,
                                            wb_error *err);

#endif
