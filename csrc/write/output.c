/* Measuring an output's files, and writing them beside their destinations. */
#include "write/output.h"

#include "arch/roles.h"
#include "base/text.h"
#include "formats/hk/edit.h"
#include "os/path.h"

static wb_status fill(const wb_output *output, size_t index, wb_sink *sink, wb_error *err) {
    wb_output_file *file = wb_output_file_at(output, index);
    sink->run = &output->options->run;
    sink->find_role = wb_common_role_of;
    sink->shard = file->shard;
    sink->history = index == 0 ? output->history : NULL;
    wb_status status = file->model ? output->format->write(file->model, output->options, sink, err)
                                   : wb_sink_put(sink, 0, file->bytes, err);
    file->mark_offset = sink->mark_offset;
    if (status && status != WB_ERR_CANCELLED && status != WB_ERR_CHECKSUM)
        wb_error_prefix(err, "%s", file->path);
    return status;
}

wb_status wb_output_measure(wb_output *output, wb_error *err) {
    const wb_output_file *file;
    const char *stale;
    for (size_t i = 0; (file = wb_output_file_at(output, i)); i++) {
        wb_sink sink = {.report = i == 0 ? output->report : NULL};
        WB_TRY(fill(output, i, &sink, err));
        output->report->size += sink.size;
        wb_report_add(output->report, WB_NOTE_OUTPUT, "%s", file->path);
    }
    for (size_t i = 0; (stale = wb_path_at(&output->stale, i)); i++)
        wb_report_add(output->report, WB_NOTE_INFO,
                      "%s is removed with the model that it was part of", wb_path_name(stale));
    return wb_report_check(output->report, err);
}

static wb_status begin_stage(const wb_output *output, size_t index, wb_error *err) {
    wb_output_file *file = wb_output_file_at(output, index);
    if (!output->model_path)
        return wb_stage_begin(file->target, &file->stage, err);
    return wb_stage_begin_next(file->target, wb_path_name(output->model_path),
                               index ? &file[-1].stage : NULL, &file->stage, err);
}

/* A set's mark depends on all of its tensors, so each shard gets it last, and then its seal. */
static wb_status finish_file(const wb_output *output, wb_output_file *file, const char *mark,
                             wb_error *err) {
    WB_TRY(wb_stage_resume(&file->stage, err));
    if (file->mark_offset && output->model_path)
        WB_TRY(wb_file_write(file->stage.file, file->mark_offset, mark, WB_SHARD_MARK_SIZE, err));
    if (file->model && output->options->seal)
        WB_TRY(wb_hk_write_seal(file->stage.file, &output->options->run, err));
    WB_TRY(wb_stage_sync(&file->stage, err));
    return wb_stage_suspend(&file->stage, err);
}

wb_status wb_output_stage(wb_output *output, wb_error *err) {
    wb_output_file *file;
    wb_sha256 tensors;
    wb_sha256_start(&tensors);
    for (size_t i = 0; (file = wb_output_file_at(output, i)); i++) {
        WB_TRY(begin_stage(output, i, err));
        WB_TRY(fill(output, i, &(wb_sink){.file = file->stage.file, .tensors = &tensors}, err));
        WB_TRY(wb_stage_suspend(&file->stage, err));
    }
    uint8_t digest[WB_SHA256_SIZE];
    char mark[WB_SHARD_MARK_SIZE + 1];
    wb_sha256_finish(&tensors, digest);
    wb_hex(digest, WB_SHARD_MARK_SIZE / 2, mark);
    for (size_t i = 0; (file = wb_output_file_at(output, i)); i++)
        WB_TRY(finish_file(output, file, mark, err));
    return WB_OK;
}

void wb_output_free(wb_output *output) {
    const wb_output_file *file;
    for (size_t i = 0; (file = wb_output_file_at(output, i)); i++)
        wb_model_release(file->model);
    wb_output_unlock(output);
    wb_lock_release(output->source_lock);
    wb_buffer_free(&output->files);
    wb_buffer_free(&output->stale);
    wb_buffer_free(&output->new_folders);
    wb_arena_free(&output->arena);
}
