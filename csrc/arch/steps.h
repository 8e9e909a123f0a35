/* The steps of a rule, which lead from Hugging Face's tensors to GGUF's, and back. All are lazy. */
#ifndef WB_ARCH_STEPS_H
#define WB_ARCH_STEPS_H

#include "arch/converter.h"

typedef struct wb_operands {
    const wb_tensor *items[WB_MOST_IN_RULE];
    size_t count;
} wb_operands;

typedef struct wb_stepping {
    wb_scope scope; /* GGUF's settings, and the layer */
    wb_side to;
    wb_str leaf;      /* what the rule's * stands for */
    bool interleaved; /* the GGUF side has the two halves of each q and k head interleaved */
    bool moves_only;  /* leave out the steps that change values */
    bool rotary_only; /* leave out all but that interleaving */
} wb_stepping;

/* The results have the names of the tensors that they were made from. */
void wb_run_steps(wb_converter *converter, const wb_tensor_rule *rule, const wb_stepping *how,
                  wb_operands *tensors);
bool wb_rule_changes_values(const wb_tensor_rule *rule);

const wb_tensor *wb_stack(wb_converter *converter, const wb_tensor *const *tensors, size_t count);
const wb_tensor *wb_unstack(wb_converter *converter, const wb_tensor *stack, uint64_t index);

#endif
