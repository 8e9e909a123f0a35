#include "formats/sink.h"

#include "base/bytes.h"

/* Far above any disk, and low enough that a writer's sums of offsets cannot overflow. */
#define LARGEST_OUTPUT ((uint64_t)1 << 56)

static wb_status reach(wb_sink *sink, uint64_t offset, uint64_t size, wb_error *err) {
    if (!wb_fits(offset, size, LARGEST_OUTPUT))
        return wb_fail(err, WB_ERR_UNSUPPORTED, "the output would be larger than 64 PiB");
    if (size)
        sink->size = wb_max(sink->size, offset + size);
    return WB_OK;
}

wb_status wb_sink_put(wb_sink *sink, uint64_t offset, wb_str bytes, wb_error *err) {
    WB_TRY(reach(sink, offset, bytes.size, err));
    return sink->file ? wb_file_write(sink->file, offset, bytes.data, bytes.size, err) : WB_OK;
}

wb_status wb_sink_put_buffer(wb_sink *sink, uint64_t offset, const wb_buffer *buffer,
                             wb_error *err) {
    WB_TRY(wb_buffer_check(buffer, err));
    return wb_sink_put(sink, offset, wb_buffer_str(buffer), err);
}

static void digest_tensor(wb_sha256 *sha, const wb_placement *placed) {
    const wb_tensor *tensor = placed->tensor;
    const char *encoding = tensor->form.encoding->name;
    uint64_t fields[] = {tensor->name.size, (uint64_t)tensor->form.ndim, placed->crc};
    wb_sha256_add(sha, fields, sizeof fields);
    wb_sha256_add(sha, tensor->name.data, tensor->name.size);
    wb_sha256_add(sha, tensor->form.shape, (size_t)tensor->form.ndim * sizeof(uint64_t));
    wb_sha256_add(sha, encoding, strlen(encoding) + 1);
}

wb_status wb_sink_put_tensors(wb_sink *sink, wb_placement *placements, size_t count,
                              wb_error *err) {
    for (wb_placement *next = placements; next < placements + count; next++) {
        next->crc = 0;
        for (int stream = 0; stream < WB_STREAM_COUNT && next->tensor; stream++)
            WB_TRY(reach(sink, next->offsets[stream],
                         wb_tensor_stream_size(next->tensor, (wb_stream)stream), err));
    }
    if (!sink->file)
        return WB_OK;
    WB_TRY(wb_stream_tensors(placements, count, sink->file, sink->run, err));
    for (size_t i = 0; i < count && sink->tensors && sink->shard.mark.size; i++)
        if (placements[i].tensor)
            digest_tensor(sink->tensors, &placements[i]);
    return WB_OK;
}

wb_status wb_sink_extend(wb_sink *sink, uint64_t size, wb_error *err) {
    if (size <= sink->size)
        return WB_OK;
    WB_TRY(reach(sink, 0, size, err));
    return sink->file ? wb_file_resize(sink->file, size, err) : WB_OK;
}
