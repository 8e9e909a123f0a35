#include "model/deferred.h"

#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"

typedef struct contents {
    wb_value value;
    wb_arena arena;
} contents;

/* A source only so that models can keep it. Its parent has the bytes. */
typedef struct wb_deferred {
    wb_source source;
    contents *_Atomic fetched;
} deferred;

/* A stand-in is known by this address. */
static const char nothing[1];

static void free_contents(contents *file) {
    if (file)
        wb_arena_free(&file->arena);
    free(file);
}

static void destroy(wb_source *source) {
    free_contents(atomic_load(&((deferred *)source)->fetched));
}

wb_status wb_model_defer_file(wb_model *model, wb_str name, const wb_source *bytes, wb_error *err) {
    static const wb_source_ops ops = {.destroy = destroy};
    deferred *self = wb_source_new(sizeof *self, &ops, 0);
    if (!self)
        return wb_fail_memory(err);
    self->source.parent = wb_source_retain(bytes);
    wb_status status = wb_model_keep_source(model, &self->source, err);
    wb_source_release(&self->source);
    WB_TRY(status);
    wb_value stand_in = {.type = WB_TYPE_BYTES, .count = bytes->size, .data = {nothing, 0}};
    wb_entry entry = {.key = name, .value = stand_in, .deferred = self};
    return wb_model_link_entry(model, WB_FILES, &entry, err);
}

const wb_value *wb_deferred_value(const wb_entry *entry) {
    const contents *file = atomic_load(&entry->deferred->fetched);
    return file ? &file->value : &entry->value;
}

bool wb_value_is_stand_in(const wb_value *value) {
    return value->data.data == nothing;
}

static wb_status read_contents(const wb_entry *entry, contents *out, wb_error *err) {
    const wb_source *source = entry->deferred->source.parent;
    char *bytes = wb_arena_alloc(&out->arena, source->size + 1, 1);
    if (!bytes)
        return wb_fail_memory(err);
    WB_TRY(wb_source_read(source, 0, source->size, bytes, err));
    out->value = wb_value_from_text(WB_TYPE_BYTES, (wb_str){bytes, source->size});
    if (!wb_str_ends_with(entry->key, ".json") ||
        !wb_json_clean(&out->value.data, &out->arena, err))
        return WB_OK;
    wb_error_name_file(err, source->file->path);
    return err->status;
}

/* Two threads that come at once both read, since one that waited could not survive a fork. */
static wb_status fetch(const wb_entry *entry, wb_error *err) {
    if (!entry->deferred || entry->is_removed || atomic_load(&entry->deferred->fetched))
        return WB_OK;
    contents *file = calloc(1, sizeof *file), *none = NULL;
    wb_status status = file ? read_contents(entry, file, err) : wb_fail_memory(err);
    if (status || !atomic_compare_exchange_strong(&entry->deferred->fetched, &none, file))
        free_contents(file);
    return status;
}

static const wb_entry *file_at(const wb_model *model, size_t index) {
    return (const wb_entry *)model->tables[WB_FILES].list.data + index;
}

wb_status wb_model_fetch_file(const wb_model *model, wb_str name, wb_error *err) {
    size_t index = wb_index_find(&model->tables[WB_FILES].index, name);
    return index == WB_ABSENT ? WB_OK : fetch(file_at(model, index), err);
}

wb_status wb_model_fetch_files(const wb_model *model, wb_error *err) {
    for (size_t i = 0; i < wb_model_entry_count(model, WB_FILES); i++)
        WB_TRY(fetch(file_at(model, i), err));
    return WB_OK;
}
