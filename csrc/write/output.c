/* Measuring, writing and committing an output's files. */
#include "write/output.h"

#include <stdlib.h>

#include "os/path.h"
#include "os/stage.h"

wb_status wb_output_add(wb_output *output, wb_output_file file, wb_error *err) {
    if (!file.path)
        return wb_fail_memory(err);
    wb_buffer_put(&output->files, &file, sizeof file);
    WB_TRY(wb_buffer_check(&output->files, err));
    wb_model_retain(file.model);
    return WB_OK;
}

static wb_status fill(const wb_output *output, size_t index, wb_sink *sink, wb_error *err) {
    const wb_output_file *file = wb_output_file_at(output, index);
    sink->run = &output->options->run;
    sink->shard = file->shard;
    sink->history = index == 0 ? output->history : NULL;
    wb_status status = file->model ? output->format->write(file->model, output->options, sink, err)
                                   : wb_sink_put(sink, 0, file->bytes, err);
    if (status && status != WB_ERR_CANCELLED && status != WB_ERR_CHECKSUM)
        wb_error_prefix(err, "%s", file->path);
    return status;
}

wb_status wb_output_measure(wb_output *output, wb_error *err) {
    const wb_output_file *file;
    for (size_t i = 0; (file = wb_output_file_at(output, i)); i++) {
        wb_sink sink = {.report = i == 0 ? output->report : NULL};
        WB_TRY(fill(output, i, &sink, err));
        output->report->size += sink.size;
        wb_report_add(output->report, WB_NOTE_OUTPUT, "%s", file->path);
    }
    return wb_report_check(output->report, err);
}

static wb_status stage_all(const wb_output *output, wb_stage *stages, size_t count, wb_error *err) {
    for (size_t i = 0; i < count; i++) {
        WB_TRY(wb_stage_begin(wb_output_file_at(output, i)->path, &stages[i], err));
        WB_TRY(fill(output, i, &(wb_sink){.file = stages[i].file}, err));
    }
    return wb_stage_commit(stages, count, err);
}

static wb_status write_files(const wb_output *output, wb_error *err) {
    size_t count = output->files.size / sizeof(wb_output_file);
    wb_stage *stages = calloc(count, sizeof *stages);
    if (!stages)
        return wb_fail_memory(err);
    wb_status status = stage_all(output, stages, count, err);
    for (size_t i = 0; i < count; i++)
        wb_stage_end(&stages[i]);
    free(stages);
    return status;
}

wb_status wb_output_commit(wb_output *output, wb_error *err) {
    const char **folders = (const char **)output->new_folders.data;
    size_t count = output->new_folders.size / sizeof *folders, made = 0;
    wb_status status = WB_OK;
    while (made < count && !(status = wb_folder_create(folders[made], err)))
        made++;
    if (!status)
        status = write_files(output, err);
    wb_error not_empty;
    while (made--) {
        if (status)
            (void)!wb_path_remove(folders[made], &not_empty);
        else
            status = wb_path_sync_entry(folders[made], err);
    }
    const char *stale;
    for (size_t i = 0; !status && (stale = wb_output_stale_at(output, i)); i++)
        status = wb_path_remove(stale, err);
    return status;
}

void wb_output_free(wb_output *output) {
    const wb_output_file *file;
    for (size_t i = 0; (file = wb_output_file_at(output, i)); i++)
        wb_model_release(file->model);
    for (size_t i = 0; i < output->locks.size / sizeof(wb_file *); i++)
        wb_file_close(((wb_file **)output->locks.data)[i]);
    wb_buffer_free(&output->files);
    wb_buffer_free(&output->stale);
    wb_buffer_free(&output->new_folders);
    wb_buffer_free(&output->locks);
    wb_arena_free(&output->arena);
}
