/* Finding a model's tensor under another of Hugging Face's spellings: with or without a root, or as
 * transformers renames it on loading. */
#ifndef WB_ARCH_MATCHER_H
#define WB_ARCH_MATCHER_H

#include "arch/family.h"

/* Zero-initialise it, set the first group, and start it. */
typedef struct wb_names {
    wb_reading *reading;
    const wb_model *model;
    const wb_family *family; /* or NULL, and then the first part of any name may be its root */
    /* Only the usual roots may be dropped, so that "ema.w" is not taken for "w". */
    bool usual_roots_only;

    wb_index positions, roots; /* the first by what follows the root */
    bool *ambiguous;
    wb_str model_type;
    const wb_json *renamings;
} wb_names;

void wb_names_start(wb_names *names);
void wb_names_end(wb_names *names);
/* NULL if the model has no such tensor, or after a failure. */
const wb_tensor *wb_names_find(const wb_names *names, wb_str name);

#endif
