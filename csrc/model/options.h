/* The core's own use of the table of options. */
#ifndef WB_MODEL_OPTIONS_H
#define WB_MODEL_OPTIONS_H

#include "base/error.h"
#include "weightbox_private.h"

/* Refuses text that is none of an option's choices, and an option that is not for `format`, which
 * may be NULL. */
WB_CHECKED wb_status wb_options_check(wb_option_table table, const void *options,
                                      const char *format, wb_error *err);

#endif
