/* Twins of a tensor whose bytes lie in memory. */
#include <stdlib.h>

#include "model/tensor.h"

static wb_status copy_stream(const wb_tensor *tensor, wb_stream stream, const wb_run *run,
                             wb_source **out, wb_error *err) {
    uint64_t size = wb_tensor_stream_size(tensor, stream);
    void *bytes = wb_alloc(size);
    *out = bytes ? wb_source_of_memory((wb_memory){bytes, size, free, bytes}) : NULL;
    return *out ? wb_tensor_read_bytes(tensor, stream, 0, size, bytes, run, err)
                : wb_fail_memory(err);
}

static void release_mapping(void *mapping) {
    wb_mapping_release(mapping);
}

/* A fresh mapping of just this tensor, so that writes reach neither the file nor other views. */
static wb_status private_stream(const wb_tensor *tensor, const wb_run *run, wb_source **out,
                                wb_error *err) {
    const wb_source *data = tensor->streams[WB_STREAM_DATA];
    const wb_encoding *encoding = tensor->form.encoding;
    size_t alignment = wb_encoding_is_dense(encoding) ? encoding->block_bytes : 1;
    if (!data->mapping || data->file->fd < 0 || !data->size || data->file_offset % alignment)
        return copy_stream(tensor, WB_STREAM_DATA, run, out, err);
    wb_mapping *mapping;
    WB_TRY(wb_file_map(data->file, data->file_offset, data->size, true, &mapping, err));
    *out = wb_source_of_memory((wb_memory){mapping->data, data->size, release_mapping, mapping});
    return *out ? WB_OK : wb_fail_memory(err);
}

static wb_status make_twin(const wb_tensor *tensor, bool writable, const wb_run *run,
                           wb_tensor **out, wb_error *err) {
    wb_source *streams[WB_STREAM_COUNT] = {0};
    wb_turn turn = {0};
    wb_status status = wb_tensor_prepare(tensor, &(wb_pass){run, false, &turn}, err);
    for (int stream = 0; stream < WB_STREAM_COUNT && !status; stream++) {
        const wb_source *own = tensor->streams[stream];
        if (writable && stream == WB_STREAM_DATA)
            status = private_stream(tensor, run, &streams[stream], err);
        else if (own && !own->data)
            status = copy_stream(tensor, (wb_stream)stream, run, &streams[stream], err);
        else
            streams[stream] = wb_source_retain(own);
    }
    wb_turn_end(&turn);
    if (!status)
        return wb_tensor_new(tensor->name, &tensor->form, streams, out, err);
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
        wb_source_release(streams[stream]);
    return status;
}

wb_status wb_tensor_load(const wb_tensor *tensor, const wb_run *run, wb_tensor **out,
                         wb_error *err) {
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
        if (tensor->streams[stream] && !tensor->streams[stream]->data)
            return make_twin(tensor, false, run, out, err);
    *out = wb_tensor_retain(tensor);
    return WB_OK;
}

wb_status wb_tensor_private_copy(const wb_tensor *tensor, const wb_run *run, wb_tensor **out,
                                 wb_error *err) {
    return make_twin(tensor, true, run, out, err);
}
