/* Applying a family's rules to all of a model's tensors. */
#ifndef WB_ARCH_ARRANGE_H
#define WB_ARCH_ARRANGE_H

#include "arch/match.h"
#include "arch/steps.h"

/* A tensor under its new name; or, with no rule, one that nothing applies to. */
typedef struct wb_placed {
    wb_str name; /* on Hugging Face's side, without the root */
    const wb_tensor *tensor;
    wb_match match;
    const wb_tensor *const *sources; /* all that the rule took */
    size_t source_count;
    size_t sibling_count; /* all that it gave, this one included */
    const char *dropped;  /* with no rule: see wb_dropped_part */
} wb_placed;

typedef struct wb_arrangement {
    /* The caller sets these. */
    wb_stepping how;
    const wb_json *forms; /* see wb_match_name; from Hugging Face's names, they are found */
    bool lenient;         /* a tensor that a rule cannot take stays as it is, and is no error */

    wb_placed *begin, *end; /* in the model's order, and in the converter's arena */
} wb_arrangement;

void wb_arrange(wb_converter *converter, const wb_model *model, wb_arrangement *arrangement);

/* The forms of the rules that a model with Hugging Face's names uses. */
const wb_json *wb_forms_of(wb_converter *converter, const wb_model *model,
                           const wb_scope *settings);
/* A placed tensor's whole Hugging Face name. */
wb_str wb_rooted_name(wb_converter *converter, const wb_placed *placed, wb_str root);

/* Whether q and k are interleaved in a model with GGUF names, and whether llama.cpp wants that. */
bool wb_is_interleaved(wb_converter *converter, const wb_model *model);
bool wb_family_interleaves(const wb_family *family);
/* A tensor with a GGUF name, from the other order of q's and k's rows to this one. */
const wb_tensor *wb_reorder(wb_converter *converter, const wb_scope *settings,
                            const wb_tensor *tensor, bool interleaved);

#endif
