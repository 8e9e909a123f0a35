#include "lineage/apply.h"

#include "arch/misfits.h"
#include "compute/update.h"
#include "lineage/unpacking.h"
#include "open/present.h"
#include "open/side_files.h"
#include "os/path.h"

wb_status wb_open_tokenizer(const char *path, const wb_run *run, wb_model **out, wb_error *err) {
    wb_open_options options = {.no_mmap = true, .run = *run};
    if (path && !wb_path_is_folder(path))
        return wb_open(path, NULL, out, err);
    WB_TRY(wb_model_new(NULL, out, err));
    (*out)->path = path;
    return path ? wb_add_side_files(*out, path, &options, err) : WB_OK;
}

wb_status wb_step_builder_add_op(wb_step_builder *builder, const wb_op *op, wb_error *err) {
    WB_TRY(wb_step_builder_unpack_for(builder, op, err));
    return wb_step_builder_add(builder, op, err);
}

wb_status wb_step_builder_settle_tokenizer(wb_step_builder *builder, const wb_model *tokenizer,
                                           uint64_t rows, wb_error *err) {
    /* An embedding that was resized needs a vocabulary to match, or a loss that says so. */
    bool is_resized = wb_step_builder_embedding_rows(builder) != rows;
    return tokenizer->path || is_resized ? wb_step_builder_add_tokenizer(builder, tokenizer, err)
                                         : WB_OK;
}

static wb_status add_ops(wb_step_builder *builder, const wb_op *ops, size_t count,
                         const wb_model *tokenizer, wb_error *err) {
    uint64_t rows = wb_step_builder_embedding_rows(builder);
    WB_TRY(wb_model_refuse_rotated(builder->state->tables, err));
    for (size_t i = 0; i < count; i++)
        WB_TRY(wb_step_builder_add_op(builder, &ops[i], err));
    return wb_step_builder_settle_tokenizer(builder, tokenizer, rows, err);
}

wb_status wb_state_present(const wb_state *state, const wb_open_options *options, wb_model **out,
                           wb_error *err) {
    wb_model *model, *encoded;
    WB_TRY(wb_state_model(state, &model, err));
    wb_status status =
        wb_model_encode_changed(model, options ? options->encoding : NULL, &encoded, err);
    wb_model_release(model);
    return status ? status : wb_present(encoded, options, out, err);
}

wb_status wb_model_apply(const wb_model *model, const wb_op *ops, size_t count,
                         const char *tokenizer, const wb_open_options *options, wb_model **out,
                         wb_report **report, wb_error *err) {
    wb_run run = options ? options->run : (wb_run){0};
    wb_state state = {0};
    wb_model *newer = NULL;
    /* The steps are those of a record that is never written, so none needs coding. */
    wb_step_builder builder = {
        .state = &state, .generation = 1, .is_adapter = true, .uncompressed = true, .run = &run};
    WB_TRY(wb_report_new(&builder.report, err));
    wb_status status = wb_open_tokenizer(tokenizer, &run, &newer, err);
    if (!status)
        status = wb_state_start(&state, model, err);
    if (!status)
        status = add_ops(&builder, ops, count, newer, err);
    if (!status)
        status = wb_report_check(builder.report, err);
    if (!status)
        status = wb_state_present(&state, options, out, err);
    status = wb_report_finish(builder.report, status, report, err);
    wb_step_builder_free(&builder);
    wb_state_free(&state);
    wb_model_release(newer);
    return status;
}
