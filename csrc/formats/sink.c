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

wb_status wb_sink_put_tensors(wb_sink *sink, wb_placement *placements, size_t count,
                              wb_error *err) {
    for (wb_placement *next = placements; next < placements + count; next++) {
        next->crc = 0;
        for (int stream = 0; stream < WB_STREAM_COUNT && next->tensor; stream++)
            WB_TRY(reach(sink, next->offsets[stream],
                         wb_tensor_stream_size(next->tensor, (wb_stream)stream), err));
    }
    return sink->file ? wb_stream_tensors(placements, count, sink->file, sink->run, err) : WB_OK;
}

wb_status wb_sink_extend(wb_sink *sink, uint64_t size, wb_error *err) {
    if (size <= sink->size)
        return WB_OK;
    WB_TRY(reach(sink, 0, size, err));
    return sink->file ? wb_file_resize(sink->file, size, err) : WB_OK;
}
