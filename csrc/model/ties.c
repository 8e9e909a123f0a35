#include "model/ties.h"
#include "model/remote.h"

/* Equal for tensors that may be tied; wb_tensor_same_storage decides. */
typedef struct storage_key {
    const void *bytes, *encoding;
    uint64_t offset, size, rows;
} storage_key;

static storage_key key_of(const wb_tensor *tensor) {
    const wb_source *data = tensor->streams[WB_STREAM_DATA];
    storage_key key = {data->data ? data->data : (const void *)data, tensor->form.encoding, 0,
                       data->size, tensor->form.ndim ? tensor->form.shape[0] : 0};
    if (wb_source_is_remote(data)) {
        key.bytes = data->file;
        key.offset = data->file_offset;
    }
    return key;
}

static wb_str bytes_of(const storage_key *key) {
    return (wb_str){(const char *)key, sizeof *key};
}

const wb_tensor *wb_ties_find(const wb_ties *ties, const wb_tensor *tensor) {
    storage_key key = key_of(tensor);
    size_t position = wb_index_find(&ties->by_storage, bytes_of(&key));
    if (position == WB_ABSENT)
        return NULL;
    const wb_tensor *candidate = ((const wb_tensor **)ties->tensors.data)[position];
    return wb_tensor_same_storage(tensor, candidate) ? candidate : NULL;
}

wb_status wb_ties_add(wb_ties *ties, const wb_tensor *tensor, wb_error *err) {
    size_t position = ties->tensors.size / sizeof(const wb_tensor *), earlier;
    storage_key *key = wb_arena_alloc(&ties->keys, 1, sizeof *key);
    if (!key)
        return wb_fail_memory(err);
    *key = key_of(tensor);
    wb_buffer_put(&ties->tensors, &tensor, sizeof(const wb_tensor *));
    WB_TRY(wb_buffer_check(&ties->tensors, err));
    return wb_index_add(&ties->by_storage, bytes_of(key), position, &earlier, err);
}

void wb_ties_free(wb_ties *ties) {
    wb_index_free(&ties->by_storage);
    wb_buffer_free(&ties->tensors);
    wb_arena_free(&ties->keys);
}

/* ---- Keeping them through a re-encoding ----------------------------------------------------- */

wb_status wb_tie_keeper_show(wb_tie_keeper *keeper, const wb_tensor *tensor, wb_error *err) {
    return tensor->unrounded ? wb_ties_add(&keeper->merged, tensor, err) : WB_OK;
}

const wb_tensor *wb_tie_keeper_shared(const wb_tie_keeper *keeper, const wb_tensor *tensor,
                                      const wb_model *result, const wb_encoding *encoding) {
    const wb_tensor *twin = wb_ties_find(&keeper->encoded, tensor);
    const wb_tensor *shared = twin ? wb_model_find(result, twin->name) : NULL;
    return shared && shared->form.encoding == encoding ? shared : NULL;
}

const wb_tensor *wb_tie_keeper_merged(const wb_tie_keeper *keeper, const wb_tensor *tensor) {
    return wb_ties_find(&keeper->merged, tensor);
}

void wb_tie_keeper_free(wb_tie_keeper *keeper) {
    wb_ties_free(&keeper->merged);
    wb_ties_free(&keeper->encoded);
}
