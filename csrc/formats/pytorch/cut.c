/* Says how much a checkpoint that was cut short lacks. The archive's directory is gone, but the
 * pickle comes first and gives the size of each storage, so the entries can be followed. */
#include <inttypes.h>

#include "base/bytes.h"
#include "base/text.h"
#include "formats/pytorch/pytorch.h"

/* More than any entry but the pickle and the storages, and the descriptor after an entry. */
enum { LARGEST_GAP = 256 };

typedef struct survey {
    wb_str archive;
    wb_arena arena;
    wb_torch_contents contents;
    wb_index first_views; /* from a storage's key to the first view of it */
    bool *is_whole;       /* for each of those views */
    uint64_t needed;      /* a lower bound on the size of the file */
    wb_str first_cut;
} survey;

static bool find_next_entry(wb_str archive, uint64_t *offset, wb_str *name) {
    for (uint64_t at = *offset; at < *offset + LARGEST_GAP; at++) {
        uint64_t data_offset;
        if (wb_zip_local_header(archive, at, name, &data_offset)) {
            *offset = data_offset;
            *name = wb_torch_entry_name(*name);
            return true;
        }
    }
    return false;
}

/* Marks the storages that are whole, and gives the offset at which the first other one starts. */
static uint64_t follow_entries(survey *self, const wb_torch_view *views, uint64_t offset) {
    wb_str name;
    while (find_next_entry(self->archive, &offset, &name)) {
        if (!wb_str_starts_with(name, WB_TORCH_STORAGES))
            continue;
        wb_str key = wb_str_after(name, strlen(WB_TORCH_STORAGES));
        size_t view = wb_index_find(&self->first_views, key);
        if (view == WB_ABSENT)
            break;
        if (!wb_fits(offset, views[view].storage_size, self->archive.size)) {
            self->first_cut = views[view].name;
            break;
        }
        self->is_whole[view] = true;
        offset += views[view].storage_size;
    }
    return offset;
}

static wb_status measure(survey *self, uint64_t pickle_end, wb_error *err) {
    const wb_torch_view *views = (const wb_torch_view *)self->contents.views.data;
    size_t count = self->contents.views.size / sizeof *views, earlier;
    self->is_whole = wb_arena_alloc(&self->arena, count + 1, sizeof *self->is_whole);
    if (!self->is_whole)
        return wb_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        WB_TRY(wb_index_add(&self->first_views, views[i].storage, i, &earlier, err));
        self->is_whole[i] = earlier != WB_ABSENT; /* its storage is counted once */
    }
    self->needed = follow_entries(self, views, pickle_end);
    for (size_t i = 0; i < count; i++)
        if (!self->is_whole[i] && !wb_add(self->needed, views[i].storage_size, &self->needed))
            self->needed = UINT64_MAX;
    return WB_OK;
}

static wb_status survey_archive(survey *self, wb_model *model, wb_error *err) {
    uint64_t offset = 0;
    wb_str name;
    if (!find_next_entry(self->archive, &offset, &name) || !wb_str_is(name, WB_TORCH_PICKLE))
        return WB_OK;
    wb_str pickle = wb_str_after(self->archive, offset);
    const wb_object *root;
    pickle.size = wb_min(pickle.size, WB_PICKLE_MAX_BYTES);
    WB_TRY(wb_pickle_parse(pickle, &self->arena, &root, &pickle.size, err));
    WB_TRY(wb_torch_flatten(root, pickle.size, model, &self->contents, err));
    return measure(self, offset + pickle.size, err);
}

static wb_status explain(const survey *self, wb_error *err) {
    if (self->needed <= self->archive.size)
        return wb_fail(err, WB_ERR_FORMAT,
                       "the zip archive is cut short (truncated) or damaged: its %zu bytes do not "
                       "end in a directory: download or copy it again",
                       self->archive.size);
    wb_str name = self->first_cut;
    return wb_fail(err, WB_ERR_FORMAT,
                   "the file is cut short (truncated): it has %zu bytes of at least %" PRIu64
                   "%s%.*s%s: download or copy it again",
                   self->archive.size, self->needed,
                   name.size ? ", and the first tensor that is cut is '" : "", WB_SHOW(name),
                   name.size ? "'" : "");
}

wb_status wb_torch_fail_cut(wb_model *model, wb_str archive, wb_error *err) {
    survey self = {.archive = archive};
    wb_status status = survey_archive(&self, model, err);
    if (status != WB_ERR_MEMORY) /* a pickle that does not parse was cut too */
        status = explain(&self, err);
    wb_buffer_free(&self.contents.views);
    wb_buffer_free(&self.contents.foreign);
    wb_index_free(&self.first_views);
    wb_arena_free(&self.arena);
    return status;
}
