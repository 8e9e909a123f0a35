/* Giving a model the names, row orders, metadata and files that a runtime reads. */
#ifndef WB_ARCH_NAMING_H
#define WB_ARCH_NAMING_H

#include "arch/arrange.h"
#include "model/renaming.h"

typedef struct wb_naming {
    wb_side to;
    bool asked;         /* the caller named the side, and it is not just the format's usual one */
    const char *format; /* that the result is for, or "" */
    const char *pre_tokenizer;
} wb_naming;

/* A lazy model, which carries what its writes have to report; or the model itself. */
WB_CHECKED wb_status wb_model_give_names(const wb_model *model, const wb_naming *naming,
                                         wb_model **out, wb_error *err);
/* Adds a loss if the model would run with that side's names, and has the other's. */
WB_CHECKED wb_status wb_note_other_names(const wb_model *model, wb_side wanted, wb_report *report,
                                         wb_error *err);
/* Adds losses for the tensors that llama.cpp would miss, or refuse, in a GGUF of this model. */
WB_CHECKED wb_status wb_note_unloadable(const wb_model *model, wb_report *report, wb_error *err);

/* ---- For the two directions ----------------------------------------------------------------- */

const wb_model *wb_to_gguf(wb_converter *converter, const wb_model *from, const wb_naming *naming);
const wb_model *wb_to_hf(wb_converter *converter, const wb_model *from, const wb_naming *naming);

/* A model like `from`, without tensors, and without the keys and files for which `is_dropped`
 * holds. */
wb_model *wb_start_like(wb_converter *converter, const wb_model *from,
                        bool (*is_dropped)(const wb_converter *, wb_table, wb_str name));
/* Adds a tensor, and records what it was made from. With `refusal`, a write must skip it. */
void wb_add_placed(wb_converter *converter, wb_model *to, wb_str name, const wb_placed *placed,
                   const char *refusal);
/* The rows of the embedding in a model with GGUF names, or 0. */
uint64_t wb_embedding_rows(const wb_model *model);

#endif
