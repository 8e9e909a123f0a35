/* Turning a caller's operations into the steps of a new record. Nothing is written to the model's
 * file here, so a refusal leaves it untouched. */
#ifndef WB_LINEAGE_STEP_BUILDER_H
#define WB_LINEAGE_STEP_BUILDER_H

#include "lineage/against.h"
#include "lineage/delta.h"
#include "lineage/state.h"
#include "model/report.h"

/* Zero-initialise it, and set the first group. */
typedef struct wb_step_builder {
    wb_state *state; /* the parent's, which the steps go on to change */
    const char *path;
    uint32_t generation;
    bool is_adapter, uncompressed;
    const wb_run *run;
    wb_report *report;

    wb_buffer steps;  /* of wb_step */
    wb_buffer owned;  /* of tensor pointers */
    wb_buffer models; /* of model pointers */
    wb_arena arena;
    wb_stems stems;
    wb_delta_spool spool;
} wb_step_builder;

WB_CHECKED wb_status wb_step_builder_add(wb_step_builder *builder, const wb_op *op, wb_error *err);
/* The steps that leave exactly the model's tensors, and set its metadata and files. */
WB_CHECKED wb_status wb_step_builder_add_model(wb_step_builder *builder, const wb_model *model,
                                               wb_error *err);
/* The steps that lay the tokenizer, templates and generation config of `newer` over those that the
 * earlier steps leave. */
WB_CHECKED wb_status wb_step_builder_add_tokenizer(wb_step_builder *builder, const wb_model *newer,
                                                   wb_error *err);
/* Of the token embedding as the steps so far leave it, or 0. */
uint64_t wb_step_builder_embedding_rows(const wb_step_builder *builder);
void wb_step_builder_free(wb_step_builder *builder);

#endif
