#include "model/op_kinds.h"

#include "base/bytes.h"
#include "model/tensor.h"

static const wb_op_traits kinds[] = {
    [WB_OP_LOW_RANK] = {"low_rank", WB_EFFECT_ARITHMETIC, 2, "a", "b",
                        WB_OP_HAS_SCALE | WB_OP_HAS_TRANSPOSED},
    [WB_OP_RESCALE] = {"rescale", WB_EFFECT_ARITHMETIC, 1, "magnitude", NULL, WB_OP_HAS_TRANSPOSED},
    [WB_OP_ADD] = {"add", WB_EFFECT_ARITHMETIC, 1, "values", NULL, WB_OP_HAS_SCALE},
    [WB_OP_ROWS] = {"rows", WB_EFFECT_ARITHMETIC, 2, "values", "rows", 0},
    [WB_OP_REPLACE] = {"replace", WB_EFFECT_STORE, 1, "values", NULL, WB_OP_HAS_FORM},
    [WB_OP_DELTA] = {"delta", WB_EFFECT_STORE, 1, "chunks", "index",
                     WB_OP_HAS_FORM | WB_OP_HAS_CODING},
    [WB_OP_COPY] = {"copy", WB_EFFECT_COPY, 0, NULL, NULL, WB_OP_HAS_SOURCE},
    [WB_OP_REMOVE] = {"remove", WB_EFFECT_REMOVE, 0, NULL, NULL, 0},
    [WB_OP_METADATA] = {"metadata", WB_EFFECT_ENTRY, 0, "value", NULL, WB_OP_HAS_VALUE},
    [WB_OP_FILE] = {"file", WB_EFFECT_ENTRY, 0, "value", NULL, WB_OP_HAS_VALUE},
};

const wb_op_traits *wb_op_traits_of(wb_op_kind kind) {
    return (size_t)kind < WB_COUNT(kinds) ? &kinds[kind] : NULL;
}

const char *wb_op_name(wb_op_kind kind) {
    const wb_op_traits *traits = wb_op_traits_of(kind);
    return traits ? traits->name : NULL;
}

wb_op wb_op_lora(wb_str target, const wb_tensor *a, const wb_tensor *b, const double *alpha,
                 bool transposed) {
    uint64_t rank = a && a->form.ndim ? a->form.shape[0] : 0;
    return (wb_op){.kind = WB_OP_LOW_RANK,
                   .target = target,
                   .a = a,
                   .b = b,
                   .scale = alpha && rank ? *alpha / (double)rank : 1,
                   .transposed = transposed};
}
