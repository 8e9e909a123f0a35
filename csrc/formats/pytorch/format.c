#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "formats/pytorch/pytorch.h"
#include "formats/pytorch/storage.h"
#include "model/value.h"
#include "os/parallel.h"

static bool recognises(wb_str head) {
    return wb_str_starts_with(head, WB_ZIP_MAGIC);
}

/* An array of [name, type] pairs. */
static wb_status list_foreign(wb_model *model, const wb_torch_notes *notes, wb_error *err) {
    wb_buffer pairs = {0};
    for (size_t i = 0; i < notes->foreign_count; i++) {
        wb_value pair = wb_value_from_array(WB_TYPE_STRING, 2, wb_cstr(""));
        wb_value_put(&pairs, &pair);
        wb_buffer_put_prefixed(&pairs, notes->foreign[i].name, sizeof(uint64_t));
        wb_buffer_put_prefixed(&pairs, notes->foreign[i].type, sizeof(uint64_t));
    }
    wb_str items = {wb_arena_copy(&model->arena, wb_buffer_str(&pairs)), pairs.size};
    bool failed = pairs.failed || !items.data;
    wb_buffer_free(&pairs);
    if (failed)
        return wb_fail_memory(err);
    return wb_model_link(model, WB_HEADER, wb_cstr("foreign_objects"),
                         wb_value_from_array(WB_TYPE_ARRAY, notes->foreign_count, items), err);
}

static wb_status read_file(wb_model *model, const wb_open_options *options, wb_error *err) {
    (void)options;
    WB_TRY(wb_torch_read(model, model->file, err));
    WB_TRY(wb_model_header_int(model, "tensor_count", wb_model_count(model), err));
    return list_foreign(model, model->native, err);
}

typedef struct checking {
    const wb_source *archive;
    const wb_zip *zip;
    bool *is_damaged; /* for each entry */
} checking;

static wb_status check_entry(void *context, uint64_t index, void *scratch, wb_error *err) {
    (void)scratch;
    const checking *self = context;
    const wb_zip_entry *entry = &self->zip->entries[index];
    wb_str bytes;
    uint32_t crc;
    if (!wb_zip_has_checksum(entry))
        return WB_OK;
    WB_TRY(wb_zip_contents(self->zip, entry, &bytes, err));
    WB_TRY(wb_torch_crc(self->archive, bytes, NULL, &crc, err));
    self->is_damaged[index] = crc != entry->crc;
    return WB_OK;
}

static void report_entries(const wb_model *part, const checking *checked, wb_report *report) {
    const wb_torch_notes *notes = part->native;
    size_t unchecked = 0;
    for (size_t i = 0; i < notes->zip.count; i++) {
        const wb_zip_entry *entry = &notes->zip.entries[i];
        const wb_tensor *user = notes->users[i];
        unchecked += !wb_zip_has_checksum(entry);
        if (checked->is_damaged[i])
            wb_report_add(report, WB_NOTE_PROBLEM,
                          "%s: %s '%.*s' does not match its CRC-32: download or copy it again",
                          part->path, user ? "the storage of tensor" : "the zip entry",
                          WB_SHOW(user ? user->name : entry->name));
    }
    wb_report_add(report, WB_NOTE_INFO,
                  "%s: %zu of its %zu zip entries have a CRC-32, which covers a whole storage",
                  part->path, notes->zip.count - unchecked, notes->zip.count);
}

static wb_status verify(const wb_model *part, const wb_model *source,
                        const wb_verify_options *options, wb_report *report, wb_error *err) {
    (void)source;
    const wb_torch_notes *notes = part->native;
    checking self = {part->file, &notes->zip, calloc(notes->zip.count, sizeof *self.is_damaged)};
    if (!self.is_damaged)
        return wb_fail_memory(err);
    wb_job job = {.task = check_entry, .context = &self, .count = notes->zip.count};
    wb_status status = wb_parallel_for(&job, &options->run, err);
    if (status)
        wb_error_prefix(err, "%s", part->path);
    else
        report_entries(part, &self, report);
    free(self.is_damaged);
    return status;
}

static void note_foreign(const wb_model *part, wb_report *report) {
    const wb_torch_notes *notes = part->native;
    if (!notes->foreign_count)
        return;
    char tensors[64] = "";
    if (notes->unread_bytes)
        snprintf(tensors, sizeof tensors, ", with %" PRIu64 " bytes of tensors inside",
                 notes->unread_bytes);
    wb_report_add(report, WB_NOTE_LOSS,
                  "%s: %zu foreign object%s left out%s, such as '%.*s' (%.*s): only its own code "
                  "can read such an object",
                  part->path, notes->foreign_count, notes->foreign_count == 1 ? " is" : "s are",
                  tensors, WB_SHOW(notes->foreign->name), WB_SHOW(notes->foreign->type));
}

static wb_status note_losses(const wb_model *origin, wb_role_finder *find_role, wb_report *report,
                             wb_error *err) {
    (void)find_role;
    (void)err;
    const wb_model *part;
    for (size_t i = 0; (part = wb_model_part(origin, i)); i++)
        note_foreign(part, report);
    return WB_OK;
}

const wb_format wb_format_pytorch = {
    .name = "pytorch",
    .is_bare = true,
    .needs_all_bytes = true,
    .recognises = recognises,
    .read = read_file,
    .verify = verify,
    .note_left_behind = note_losses,
};
