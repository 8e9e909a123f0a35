/* A stored model as the caller wants to see it: unpacked, described and renamed. All is lazy. */
#ifndef WB_OPEN_PRESENT_H
#define WB_OPEN_PRESENT_H

#include "arch/naming.h"

/* The options that open the stored model, which those of a caller may then present. */
wb_open_options wb_options_for_stored(const wb_open_options *options);
/* Takes over the reference to `stored`. The options may be NULL. */
WB_CHECKED wb_status wb_present(wb_model *stored, const wb_open_options *options, wb_model **out,
                                wb_error *err);
/* `architecture` is the path of a family's description. It and `naming` may be NULL. */
WB_CHECKED wb_status wb_present_as(const wb_model *model, const char *architecture,
                                   const wb_naming *naming, wb_model **out, wb_error *err);

#endif
