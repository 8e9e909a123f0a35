/* Editing metadata is rewriting the file that holds it, under that file's lock. */
#include "open/formats.h"
#include "open/names.h"
#include "open/shard_marks.h"
#include "os/path.h"
#include "write/output.h"

/* Makes the model's first file the output's only one, and locks it. */
static wb_status lock_first(wb_output *output, const wb_model *first, wb_error *err) {
    wb_output_file file = {0};
    output->format = wb_format_named(first->format);
    if (!output->format->write)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "%s: a %s file is read, never edited: convert it to HK or safetensors, and "
                       "edit that",
                       first->path, first->format);
    WB_TRY(wb_path_for_writing(&output->arena, first->file->file->path, &file.path, err));
    output->files.size = 0;
    output->in_place = true;
    WB_TRY(wb_output_add(output, file, err));
    return wb_output_lock(output, err);
}

/* Opens again if another writer got in between the opening and the lock. */
static wb_status open_locked(wb_output *output, const char *path, wb_model **out, wb_error *err) {
    for (;;) {
        WB_TRY(wb_open(path, &(wb_open_options){.run = output->options->run}, out, err));
        const wb_model *first = wb_model_part(*out, 0);
        WB_TRY(lock_first(output, first, err));
        if (output->locks[0] && wb_same_file(&output->locks[0]->status, &first->status))
            return WB_OK;
        wb_output_unlock(output);
        wb_model_release(*out);
        *out = NULL;
    }
}

static wb_status describe_first_shard(wb_arena *arena, const wb_model *set, wb_shard *out,
                                      wb_error *err) {
    *out = (wb_shard){.count = set->shard_count ? set->shard_count : 1,
                      .set_tensors = wb_model_count(set)};
    if (out->count > 1)
        out->mark = wb_shard_mark(set);
    const char **names = wb_arena_alloc(arena, out->count, sizeof *names);
    if (!names)
        return wb_fail_memory(err);
    for (size_t i = 0; i < out->set_tensors; i++)
        out->set_bytes += wb_tensor_nbytes(wb_model_tensor(set, i));
    for (uint32_t i = 0; i < out->count; i++)
        names[i] = wb_path_name(wb_model_part(set, i)->file->file->path);
    wb_shard_name first = wb_shard_name_parse(names[0]);
    out->file_names = names;
    out->index_name = wb_index_path(arena, &first);
    return out->index_name ? WB_OK : wb_fail_memory(err);
}

static wb_status apply(wb_model *edited, const wb_model *old, const wb_update *updates,
                       size_t count, wb_error *err) {
    for (size_t i = 0; i < wb_model_count(old); i++)
        WB_TRY(wb_model_adopt(edited, wb_tensor_retain(wb_model_tensor(old, i)), err));
    for (const wb_update *update = updates; update < updates + count; update++)
        WB_TRY(wb_model_draft(edited, WB_METADATA, update->key, update->value, err));
    return wb_model_sweep(edited, WB_METADATA, err);
}

/* A conversion may drop what its target cannot hold, but an edit that does not take is an error.
 * HK holds every value, so its losses are never about the updates. */
static wb_status refuse_losses(const wb_output *output, wb_error *err) {
    const wb_note *note;
    for (size_t i = 0;
         output->format != &wb_format_hk && (note = wb_report_note(output->report, i)); i++)
        if (note->kind == WB_NOTE_LOSS)
            return wb_fail(err, WB_ERR_UNSUPPORTED, "%s: the file is unchanged, because %s",
                           wb_output_file_at(output, 0)->path, note->text);
    return WB_OK;
}

/* A P64 file stays in the revision that it has; no other format has one. */
static int revision_of(const wb_model *model) {
    const wb_value *revision = wb_model_lookup(model, WB_HEADER, wb_cstr("revision"));
    return revision ? (int)revision->bits : 0;
}

static wb_status edit(wb_output *output, const wb_model *opened, const wb_update *updates,
                      size_t count, wb_error *err) {
    const wb_model *first = wb_model_part(opened, 0);
    wb_output_file *file = wb_output_file_at(output, 0);
    WB_TRY(describe_first_shard(&output->arena, opened, &file->shard, err));
    WB_TRY(wb_model_new(first, &file->model, err));
    WB_TRY(apply(file->model, first, updates, count, err));
    WB_TRY(wb_output_guard_history(output, file->model, err));
    WB_TRY(wb_output_measure(output, err));
    WB_TRY(refuse_losses(output, err));
    return wb_output_commit(output, err);
}

wb_status wb_set_metadata(const char *path, const wb_update *updates, size_t count,
                          const wb_run *run, wb_report **report, wb_error *err) {
    wb_write_options options = {.run = run ? *run : (wb_run){0}};
    wb_output output = {.options = &options};
    wb_model *opened = NULL;
    WB_TRY(wb_report_new(&output.report, err));
    wb_status status = open_locked(&output, path, &opened, err);
    if (!status) {
        options.revision = revision_of(opened);
        status = edit(&output, opened, updates, count, err);
    }
    wb_model_release(opened);
    wb_output_free(&output);
    return wb_report_finish(output.report, status, report, err);
}
