/* The list of formats, and telling what a file or a path is. */
#ifndef WB_OPEN_FORMATS_H
#define WB_OPEN_FORMATS_H

#include "formats/format.h"

/* Each gives NULL if there is none. */
const wb_format *wb_format_named(const char *name);
const wb_format *wb_format_recognise(wb_str head);

/* Says what a file that no format recognises seems to be, and what to do about it. */
wb_status wb_fail_unrecognised(wb_str head, wb_error *err);

#endif
