/* The scaling of rotary position embeddings, in both directions. The base and the number of
 * dimensions are ordinary settings. */
#ifndef WB_ARCH_ROPE_H
#define WB_ARCH_ROPE_H

#include "arch/converter.h"

/* The divisor of each frequency, where it takes a tensor to say them. */
#define WB_ROPE_DIVISORS "rope_freqs.weight"

/* Adds to `settings`, which has the ordinary ones already. */
void wb_rope_to_settings(wb_converter *converter, const wb_scope *config, wb_model *settings,
                         wb_report *report);
/* The value of "rope_scaling", as transformers 4 and 5 both read it; NULL for a family without. */
const wb_json *wb_rope_to_config(wb_converter *converter, const wb_scope *settings);

#endif
