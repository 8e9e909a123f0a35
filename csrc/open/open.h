/* What wb_open shares with the opening of a generation. */
#ifndef WB_OPEN_OPEN_H
#define WB_OPEN_OPEN_H

#include "model/model.h"

/* The model as the options ask to see it. The reference to `stored` passes to the call. */
WB_CHECKED wb_status wb_present(wb_model *stored, const wb_open_options *options, wb_model **out,
                                wb_error *err);

#endif
