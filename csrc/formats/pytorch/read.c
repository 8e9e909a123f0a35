/* Joins the tensors that the pickle describes to the archive's storages. */
#include <inttypes.h>

#include "base/text.h"
#include "formats/pytorch/pytorch.h"
#include "formats/pytorch/storage.h"
#include "model/value.h"

typedef struct reader {
    wb_model *model;
    const wb_source *archive;
    wb_torch_notes *notes;
    wb_arena arena;
    wb_index storages;   /* from a key to its entry's position */
    wb_source **sources; /* for each entry that a tensor lies in */
    const wb_zip_entry *pickle, *byte_order;
    wb_torch_contents contents;
} reader;

wb_str wb_torch_entry_name(wb_str name) {
    size_t slash = wb_str_find(name, "/");
    return slash == SIZE_MAX ? wb_cstr("") : wb_str_after(name, slash + 1);
}

static wb_status index_entry(reader *self, size_t position, wb_error *err) {
    const wb_zip_entry *entry = &self->notes->zip.entries[position];
    wb_str name = wb_torch_entry_name(entry->name);
    bool repeated = false;
    if (wb_str_is(name, WB_TORCH_PICKLE)) {
        repeated = self->pickle != NULL;
        self->pickle = entry;
    } else if (wb_str_is(name, "byteorder")) {
        repeated = self->byte_order != NULL;
        self->byte_order = entry;
    } else if (wb_str_starts_with(name, WB_TORCH_STORAGES)) {
        size_t earlier;
        wb_str key = wb_str_after(name, strlen(WB_TORCH_STORAGES));
        WB_TRY(wb_index_add(&self->storages, key, position, &earlier, err));
        repeated = earlier != WB_ABSENT;
        self->notes->unread_bytes += entry->size;
    }
    if (repeated)
        return wb_fail(err, WB_ERR_FORMAT, "the zip archive has '%.*s' twice", WB_SHOW(name));
    return WB_OK;
}

static wb_status index_entries(reader *self, wb_error *err) {
    const wb_zip *zip = &self->notes->zip;
    self->notes->users =
        (const wb_tensor **)wb_arena_alloc(&self->model->arena, zip->count, sizeof(wb_tensor *));
    self->sources = (wb_source **)wb_arena_alloc(&self->arena, zip->count, sizeof(wb_source *));
    if (!self->notes->users || !self->sources)
        return wb_fail_memory(err);
    for (size_t i = 0; i < zip->count; i++)
        WB_TRY(index_entry(self, i, err));
    if (self->pickle)
        return WB_OK;
    if (wb_str_ends_with(zip->entries[0].name, ".npy"))
        return wb_fail(err, WB_ERR_FORMAT,
                       "this is a NumPy archive: load it with numpy.load and pass the result to "
                       "save");
    return wb_fail(err, WB_ERR_FORMAT,
                   "this is a zip archive, but no PyTorch checkpoint, as it has no " WB_TORCH_PICKLE
                   ": unpack it, and open the weights that it holds");
}

/* Files from before torch 2.1 do not say, and torch takes them as little-endian too. */
static wb_status check_byte_order(const reader *self, wb_error *err) {
    wb_str order = wb_cstr("little");
    if (self->byte_order)
        WB_TRY(wb_zip_contents(&self->notes->zip, self->byte_order, &order, err));
    if (wb_str_is(order, "little"))
        return WB_OK;
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "its byte order is '%.*s': rewrite it on a little-endian machine with "
                   "torch.save(torch.load(old), new)",
                   WB_SHOW(order));
}

static wb_status find_storage(const reader *self, const wb_torch_view *view, size_t *position,
                              wb_str *bytes, wb_error *err) {
    const wb_zip *zip = &self->notes->zip;
    *position = wb_index_find(&self->storages, view->storage);
    if (*position == WB_ABSENT)
        return wb_fail(err, WB_ERR_FORMAT, "the archive lacks its storage '%.*s'",
                       WB_SHOW(view->storage));
    WB_TRY(wb_zip_contents(zip, &zip->entries[*position], bytes, err));
    if (bytes->size != view->storage_size)
        return wb_fail(err, WB_ERR_FORMAT, "its storage '%.*s' has %zu bytes, not %" PRIu64,
                       WB_SHOW(view->storage), bytes->size, view->storage_size);
    return WB_OK;
}

static wb_status add_tensor(reader *self, const wb_torch_view *view, wb_error *err) {
    size_t entry;
    wb_str storage;
    if (find_storage(self, view, &entry, &storage, err)) {
        wb_error_prefix(err, "tensor '%.*s'", WB_SHOW(view->name));
        return err->status;
    }
    wb_source **source = &self->sources[entry];
    if (!*source)
        *source = wb_torch_storage_new(self->archive, &self->notes->zip.entries[entry], storage,
                                       self->model->verify);
    wb_source *data = *source ? wb_torch_view_source(view, *source) : NULL;
    wb_tensor *tensor;
    WB_TRY(wb_tensor_of_source(view->name, &view->form, data, &tensor, err));
    WB_TRY(wb_model_adopt(self->model, tensor, err));
    if (!self->notes->users[entry]) {
        self->notes->users[entry] = tensor;
        self->notes->unread_bytes -= storage.size;
    }
    return WB_OK;
}

static wb_status add_tensors(reader *self, wb_error *err) {
    const wb_torch_view *views = (const wb_torch_view *)self->contents.views.data;
    size_t count = self->contents.views.size / sizeof *views;
    WB_TRY(wb_index_reserve(&self->model->names, count, err));
    for (size_t i = 0; i < count; i++)
        WB_TRY(add_tensor(self, &views[i], err));
    return WB_OK;
}

static wb_status keep_foreign(reader *self, wb_error *err) {
    wb_torch_notes *notes = self->notes;
    wb_str list = wb_buffer_str(&self->contents.foreign);
    void *copy = wb_arena_alloc(&self->model->arena, list.size + 1, 1);
    if (!copy)
        return wb_fail_memory(err);
    notes->foreign = memcpy(copy, list.data, list.size);
    notes->foreign_count = list.size / sizeof *notes->foreign;
    /* An empty model would hide that the weights are there. */
    if (wb_model_count(self->model) || !notes->foreign_count || !notes->unread_bytes)
        return WB_OK;
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "all its tensors are inside objects that only their own code can read, such as "
                   "'%.*s' (%.*s): if you trust the file, load it with torch and save the model's "
                   "state_dict(), as dense tensors",
                   WB_SHOW(notes->foreign->name), WB_SHOW(notes->foreign->type));
}

static wb_status read_archive(reader *self, wb_error *err) {
    wb_model *model = self->model;
    wb_str pickle;
    const wb_object *root;
    size_t pickle_size;
    WB_TRY(wb_zip_read(wb_source_str(self->archive), &model->arena, &self->notes->zip, err));
    WB_TRY(index_entries(self, err));
    WB_TRY(check_byte_order(self, err));
    WB_TRY(wb_zip_contents(&self->notes->zip, self->pickle, &pickle, err));
    WB_TRY(wb_pickle_parse(pickle, &self->arena, &root, &pickle_size, err));
    WB_TRY(wb_torch_flatten(root, pickle_size, model, &self->contents, err));
    WB_TRY(add_tensors(self, err));
    return keep_foreign(self, err);
}

wb_status wb_torch_read(wb_model *model, const wb_source *archive, wb_error *err) {
    if (!wb_zip_is_whole(wb_source_str(archive)))
        return wb_torch_fail_cut(model, wb_source_str(archive), err);
    reader self = {.model = model, .archive = archive};
    model->native = self.notes = wb_arena_alloc(&model->arena, 1, sizeof *self.notes);
    wb_status status = self.notes ? read_archive(&self, err) : wb_fail_memory(err);
    for (size_t i = 0; self.sources && i < self.notes->zip.count; i++)
        wb_source_release(self.sources[i]);
    wb_buffer_free(&self.contents.views);
    wb_buffer_free(&self.contents.foreign);
    wb_index_free(&self.storages);
    wb_arena_free(&self.arena);
    return status;
}
