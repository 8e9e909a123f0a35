/* A combination of adapters on one parent, as operations on that parent. */
#ifndef WB_LINEAGE_COMBINE_ADAPTERS_H
#define WB_LINEAGE_COMBINE_ADAPTERS_H

#include "arch/converter.h"

typedef struct wb_adapter_mix {
    wb_converter *converter; /* holds the new operands */
    const wb_run *run;
    const wb_model *parent, *result; /* unpacked */
    const wb_record *const *records; /* with their operations; NULL stands for the parent itself */
    size_t count;
    const double *weights; /* if the result adds up the adapters' changes; otherwise NULL */
    bool is_from_parent;   /* so the weights need not add up to 1 */
} wb_adapter_mix;

/* Adds to a list of wb_op those that make the result of the parent, without rounding it. */
void wb_add_mixed_adapters(const wb_adapter_mix *mix, wb_buffer *ops);

#endif
