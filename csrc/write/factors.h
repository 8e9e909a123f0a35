/* Writing a weight to GGUF as its blocks, with a .scale tensor that llama.cpp multiplies by. */
#ifndef WB_WRITE_FACTORS_H
#define WB_WRITE_FACTORS_H

#include "write/choose.h"

/* Puts the tensor's blocks in its place, if llama.cpp would compute the same with them. */
WB_CHECKED wb_status wb_choose_unscaled(const wb_choices *choices, wb_choice *choice,
                                        wb_error *err);
/* Adds the .scale of each tensor that was so replaced. */
WB_CHECKED wb_status wb_add_factors(const wb_choices *choices, wb_model *planned, wb_error *err);

#endif
