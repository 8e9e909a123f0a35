/* A model's life and its tensors. Its key/value tables are in entries.c. */
#include "model/model.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"

static size_t pointer_count(const wb_buffer *list) {
    return list->size / sizeof(void *);
}

static void *pointer_at(const wb_buffer *list, size_t index) {
    return index < pointer_count(list) ? ((void **)list->data)[index] : NULL;
}

static wb_status push_pointer(wb_buffer *list, const void *pointer, wb_error *err) {
    list->failed = false;
    wb_buffer_put(list, &pointer, sizeof pointer);
    return wb_buffer_check(list, err);
}

static wb_status inherit(wb_model *model, const wb_model *like, wb_error *err) {
    WB_TRY(wb_model_keep_model(model, like, err));
    model->origin = wb_model_origin(like);
    model->gguf_version = like->gguf_version;
    model->folder_name = like->folder_name;
    model->whole = like->whole ? like->whole : like;
    model->is_checkout = like->is_checkout;
    model->description = like->description;
    model->description_path = like->description_path;
    model->remarks = like->remarks;
    model->remark_count = like->remark_count;
    model->renamed = like->renamed;
    WB_TRY(wb_model_link_table(model, like, WB_METADATA, err));
    return wb_model_link_table(model, like, WB_FILES, err);
}

wb_status wb_model_new(const wb_model *like, wb_model **out, wb_error *err) {
    wb_model *model = calloc(1, sizeof *model);
    if (!model)
        return wb_fail_memory(err);
    atomic_init(&model->references, 1);
    wb_status status = like ? inherit(model, like, err) : WB_OK;
    if (status)
        wb_model_release(model);
    else
        *out = model;
    return status;
}

wb_model *wb_model_retain(const wb_model *model) {
    wb_model *shared = (wb_model *)model;
    if (shared)
        atomic_fetch_add_explicit(&shared->references, 1, memory_order_relaxed);
    return shared;
}

void wb_model_release(wb_model *model) {
    if (!model || atomic_fetch_sub(&model->references, 1) != 1)
        return;
    for (size_t i = 0; i < pointer_count(&model->tensors); i++)
        wb_tensor_release(pointer_at(&model->tensors, i));
    for (size_t i = 0; i < pointer_count(&model->kept_sources); i++)
        wb_source_release(pointer_at(&model->kept_sources, i));
    for (size_t i = 0; i < pointer_count(&model->kept_models); i++)
        wb_model_release(pointer_at(&model->kept_models, i));
    for (size_t i = 0; i < WB_COUNT(model->tables); i++) {
        wb_buffer_free(&model->tables[i].list);
        wb_index_free(&model->tables[i].index);
    }
    wb_buffer_free(&model->tensors);
    wb_buffer_free(&model->kept_sources);
    wb_buffer_free(&model->kept_models);
    wb_buffer_free(&model->shards);
    wb_index_free(&model->names);
    wb_buffer_free(&model->formers);
    wb_index_free(&model->former_names);
    wb_source_release(model->file);
    wb_arena_free(&model->arena);
    free(model);
}

wb_status wb_model_keep_source(wb_model *model, const wb_source *source, wb_error *err) {
    WB_TRY(push_pointer(&model->kept_sources, source, err));
    wb_source_retain(source);
    return WB_OK;
}

wb_status wb_model_keep_model(wb_model *model, const wb_model *other, wb_error *err) {
    WB_TRY(push_pointer(&model->kept_models, other, err));
    wb_model_retain(other);
    return WB_OK;
}

wb_status wb_model_add_shard(wb_model *set, const wb_model *shard, wb_error *err) {
    WB_TRY(wb_model_keep_model(set, shard, err));
    return push_pointer(&set->shards, shard, err);
}

const wb_model *wb_model_origin(const wb_model *model) {
    return model->format ? model : model->origin;
}

const wb_model *wb_model_part(const wb_model *model, size_t index) {
    return model->shards.size ? pointer_at(&model->shards, index) : index == 0 ? model : NULL;
}

const char *wb_model_format(const wb_model *model) {
    const wb_model *origin = wb_model_origin(model);
    return origin ? origin->format : NULL;
}

const char *wb_model_path(const wb_model *model) {
    const wb_model *origin = wb_model_origin(model);
    return origin ? origin->path : NULL;
}

size_t wb_model_count(const wb_model *model) {
    return pointer_count(&model->tensors);
}

const wb_tensor *wb_model_tensor(const wb_model *model, size_t index) {
    return pointer_at(&model->tensors, index);
}

const wb_tensor *wb_model_find(const wb_model *model, wb_str name) {
    return wb_model_tensor(model, wb_index_find(&model->names, name));
}

wb_status wb_model_adopt(wb_model *model, wb_tensor *tensor, wb_error *err) {
    size_t position = wb_model_count(model), earlier;
    wb_status status = position < WB_MAX_TENSORS
                           ? push_pointer(&model->tensors, tensor, err)
                           : wb_fail(err, WB_ERR_FORMAT, "more than %d tensors", WB_MAX_TENSORS);
    if (!status)
        status = wb_index_add(&model->names, tensor->name, position, &earlier, err);
    if (!status && earlier != WB_ABSENT)
        status = wb_fail(err, WB_ERR_FORMAT, "two tensors are named '%.*s'", WB_SHOW(tensor->name));
    if (status) {
        model->tensors.size = position * sizeof(void *);
        wb_tensor_release(tensor);
    }
    return status;
}

wb_status wb_model_add(wb_model *model, wb_str name, const wb_tensor *tensor, wb_error *err) {
    wb_tensor *named;
    if (model->format)
        return wb_fail(err, WB_ERR_ARGUMENT, "an opened model is read-only: make one like it");
    if (wb_str_equal(name, tensor->name))
        named = wb_tensor_retain(tensor);
    else
        WB_TRY(wb_tensor_rename(tensor, name, &named, err));
    wb_status status = wb_model_adopt(model, named, err);
    if (status == WB_ERR_FORMAT) /* no file is at fault here */
        status = err->status = WB_ERR_ARGUMENT;
    return status;
}

wb_status wb_model_add_all(wb_model *model, const wb_model *from, wb_error *err) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(from, i)); i++)
        WB_TRY(wb_model_add(model, tensor->name, tensor, err));
    return WB_OK;
}

enum { SUGGESTIONS = 3 };

typedef struct suggestion {
    wb_str name;
    size_t distance;
} suggestion;

/* A name that differs by a dropped prefix or suffix is nearer than its edit distance says. */
static size_t name_distance(wb_str a, wb_str b, size_t limit) {
    wb_str shorter = a.size < b.size ? a : b, longer = a.size < b.size ? b : a;
    if (shorter.size > 2 &&
        (wb_str_equal(shorter, (wb_str){longer.data, shorter.size}) ||
         wb_str_equal(shorter, wb_str_after(longer, longer.size - shorter.size))))
        return 1;
    return wb_str_distance(a, b, limit);
}

static void find_near(const wb_model *model, wb_str name, suggestion near[SUGGESTIONS]) {
    for (size_t i = 0; i < SUGGESTIONS; i++)
        near[i] = (suggestion){{0}, name.size / 3 + 2};
    for (size_t i = 0; i < wb_model_count(model); i++) {
        suggestion next = {wb_model_tensor(model, i)->name, 0};
        next.distance = name_distance(name, next.name, near[SUGGESTIONS - 1].distance - 1);
        for (size_t at = SUGGESTIONS; at-- > 0 && next.distance < near[at].distance;) {
            if (at + 1 < SUGGESTIONS)
                near[at + 1] = near[at];
            near[at] = next;
        }
    }
}

wb_status wb_model_get(const wb_model *model, wb_str name, const wb_tensor **out, wb_error *err) {
    *out = wb_model_find(model, name);
    if (*out)
        return WB_OK;
    suggestion near[SUGGESTIONS];
    wb_buffer hint = {0};
    find_near(model, name, near);
    for (size_t i = 0; i < SUGGESTIONS && near[i].name.data; i++)
        wb_buffer_printf(&hint, "%s'%.*s'", i ? " or " : ": did you mean ", WB_SHOW(near[i].name));
    wb_error_set(err, WB_ERR_NOT_FOUND, "no tensor is named '%.*s'%.*s%s", WB_SHOW(name),
                 (int)hint.size, wb_buffer_str(&hint).data, hint.size ? "?" : "");
    wb_buffer_free(&hint);
    if (wb_model_path(model))
        wb_error_prefix(err, "%s", wb_model_path(model));
    return WB_ERR_NOT_FOUND;
}
