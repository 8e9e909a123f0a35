/* The one table of what each kind of operation takes and does. */
#ifndef WB_MODEL_OP_KINDS_H
#define WB_MODEL_OP_KINDS_H

#include "weightbox.h"

typedef enum wb_op_effect {
    WB_EFFECT_ARITHMETIC, /* computes the tensor from its earlier values */
    WB_EFFECT_STORE,      /* gives the tensor the values of `a` */
    WB_EFFECT_COPY,
    WB_EFFECT_REMOVE,
    WB_EFFECT_ENTRY /* sets or removes a key of the metadata or the files */
} wb_op_effect;

/* What a manifest says of an operation, besides its kind and target. */
enum {
    WB_OP_HAS_SCALE = 1,
    WB_OP_HAS_TRANSPOSED = 2,
    WB_OP_HAS_FORM = 4,
    WB_OP_HAS_CODING = 8,
    WB_OP_HAS_SOURCE = 16,
    WB_OP_HAS_VALUE = 32
};

typedef struct wb_op_traits {
    const char *name;
    wb_op_effect effect;
    int operands;      /* how many of a and b the caller gives */
    const char *a, *b; /* a record stores its own as "<position>.<a>" and "<position>.<b>" */
    unsigned fields;
} wb_op_traits;

/* NULL for a number that is no kind. */
const wb_op_traits *wb_op_traits_of(wb_op_kind kind);

/* Of a valid kind. */
static inline wb_op_effect wb_op_effect_of(wb_op_kind kind) {
    return wb_op_traits_of(kind)->effect;
}

#endif
