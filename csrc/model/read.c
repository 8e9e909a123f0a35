/* Reading a range of a tensor, as values or as stored bytes. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "codec/decode.h"
#include "model/packed.h"
#include "model/remote.h"
#include "model/stream.h"
#include "os/parallel.h"
#include "os/scan.h"

enum {
    LARGEST_BLOCK = 256,    /* elements */
    TILE = 64 * 1024,       /* elements that pass through a buffer at once: it stays in L2 */
    CHUNK_BYTES = 2 << 20,  /* of output for one task: a huge page, and worth a thread's start */
    CACHE_BYTES = 32 << 20, /* an output above this only evicts itself */
};

static wb_status verify_crc(const wb_tensor *tensor, const wb_run *run, wb_error *err) {
    if (!tensor->has_crc || atomic_load(&tensor->crc_verified))
        return WB_OK;
    wb_placement placement = {.tensor = tensor};
    WB_TRY(wb_stream_checksums(&placement, 1, run, err));
    return wb_tensor_match_crc(tensor, placement.crc, err);
}

wb_status wb_tensor_prepare_streams(const wb_tensor *tensor, const wb_pass *pass, wb_error *err) {
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++) {
        if (tensor->streams[stream] && wb_source_prepare(tensor->streams[stream], pass, err))
            return wb_tensor_blame(tensor, err);
        wb_source_announce(tensor->streams[stream]);
    }
    return WB_OK;
}

static wb_status prepare_bytes(const wb_tensor *tensor, const wb_pass *pass, wb_error *err) {
    WB_TRY(wb_tensor_prepare_streams(tensor, pass, err));
    return pass->check || tensor->always_check ? verify_crc(tensor, pass->run, err) : WB_OK;
}

wb_status wb_tensor_prepare(const wb_tensor *tensor, const wb_pass *pass, wb_error *err) {
    WB_TRY(prepare_bytes(tensor, pass, err));
    wb_error undecodable;
    if (wb_form_is_packed(&tensor->form) && !wb_tensor_require_values(tensor, &undecodable) &&
        wb_packed_prepare(tensor, pass->run, err))
        return wb_tensor_blame(tensor, err);
    return WB_OK;
}

wb_status wb_tensor_validate(const wb_tensor *tensor, bool check, const wb_run *run,
                             wb_error *err) {
    wb_turn turn = {0};
    wb_status status = wb_tensor_prepare(tensor, &(wb_pass){run, check, &turn}, err);
    wb_turn_end(&turn);
    return status;
}

wb_status wb_tensor_prepare_input(const wb_tensor *tensor, const wb_pass *pass, wb_error *err) {
    if (tensor->streams[WB_STREAM_DATA]->ops->checks_itself && !wb_form_is_packed(&tensor->form))
        return wb_tensor_prepare_streams(tensor, pass, err);
    /* So that a write uses these pages while they are cached, and does not read the disk twice. */
    if (pass->check && tensor->has_crc && !atomic_load(&tensor->crc_verified))
        pass->turn->loaded += wb_min(wb_tensor_nbytes(tensor), UINT64_MAX - pass->turn->loaded);
    return wb_tensor_prepare(tensor, pass, err);
}

wb_status wb_tensor_require_values(const wb_tensor *tensor, wb_error *err) {
    const wb_encoding *encoding = tensor->form.encoding;
    if (encoding->id == WB_UNKNOWN)
        wb_error_set(err, WB_ERR_UNSUPPORTED,
                     "its type code %" PRIu32 " is unknown, so it can only be listed and copied",
                     tensor->form.foreign_code);
    else if (encoding->kind == WB_KIND_OPAQUE)
        wb_error_set(err, WB_ERR_UNSUPPORTED,
                     "%s has no published layout, so it can only be listed and copied",
                     encoding->name);
    else if (encoding->kind != WB_KIND_PACKED && !wb_can_decode(encoding))
        wb_error_set(err, WB_ERR_UNSUPPORTED, "%s does not decode to real numbers", encoding->name);
    else if (!wb_form_is_packed(&tensor->form) || !wb_packed_require_values(tensor, err))
        return WB_OK;
    return wb_tensor_blame(tensor, err);
}

wb_status wb_tensor_prepare_values(const wb_tensor *tensor, const wb_pass *pass, wb_error *err) {
    WB_TRY(wb_tensor_require_values(tensor, err));
    return wb_tensor_prepare(tensor, pass, err);
}

size_t wb_tensor_step(const wb_tensor *tensor, size_t wanted) {
    const wb_encoding *encoding = tensor->form.encoding;
    if (wb_form_is_packed(&tensor->form))
        return wanted;
    size_t blocks =
        wb_div_up(wb_source_grain(tensor->streams[WB_STREAM_DATA]), encoding->block_bytes);
    size_t grain = blocks * encoding->block_elements;
    return wb_max(wanted / grain, 1) * grain;
}

/* A range being decoded. */
typedef struct request {
    const wb_tensor *tensor;
    uint64_t first, count;
    const wb_encoding *as;
    char *out;
    bool bypass_cache;
} request;

static void advance(request *rest, uint64_t elements) {
    rest->first += elements;
    rest->count -= elements;
    rest->out += elements * rest->as->block_bytes;
}

typedef struct packed_reader {
    request rest;
    wb_status status;
    wb_error *err;
} packed_reader;

/* Tiles end on multiples of their length, so that they cut no group of a usual size. */
static size_t next_packed_tile(void *context, void *out) {
    packed_reader *reader = context;
    request *rest = &reader->rest;
    _Alignas(64) float tile[WB_DECODE_TILE];
    float *values = rest->as->id == WB_F32 ? out : tile;
    size_t count = wb_min(rest->count, WB_DECODE_TILE - rest->first % WB_DECODE_TILE);
    if (count)
        reader->status = wb_packed_values(rest->tensor, rest->first, count, values, reader->err);
    if (reader->status)
        return 0;
    if (values == tile)
        wb_decode(WB_ENCODING(WB_F32), tile, count, rest->as, out, false);
    advance(rest, count);
    return count * rest->as->block_bytes;
}

static wb_status decode_packed_tiles(request range, wb_error *err) {
    packed_reader reader = {range, WB_OK, err};
    if (range.bypass_cache && range.tensor->form.layout == WB_ROW_MAJOR)
        wb_write_past_cache(next_packed_tile, &reader, range.out);
    else if (range.as->id == WB_F32)
        return wb_packed_values(range.tensor, range.first, range.count, (float *)range.out, err);
    else
        while (reader.rest.count && !reader.status)
            next_packed_tile(&reader, reader.rest.out);
    return reader.status;
}

/* Where the form can go straight to 16 bits, only the ends of the range pass through a tile. */
static wb_status decode_packed(request range, wb_error *err) {
    size_t unit = wb_packed_narrow_unit(range.tensor, range.as);
    if (!unit || range.count / 2 < unit)
        return decode_packed_tiles(range, err);
    request lead = range;
    lead.count = wb_round_up(range.first, unit) - range.first;
    WB_TRY(decode_packed_tiles(lead, err));
    advance(&range, lead.count);
    size_t count = range.count / unit * unit;
    wb_packed_narrow(range.tensor, range.first, count, range.as, range.out, range.bypass_cache);
    advance(&range, count);
    return decode_packed_tiles(range, err);
}

/* Decodes from the front of the range: whole blocks, or else the part of one that it covers. */
static wb_status decode_some(request *rest, size_t step, void *scratch, wb_error *err) {
    const wb_encoding *from = rest->tensor->form.encoding;
    const wb_source *source = rest->tensor->streams[WB_STREAM_DATA];
    size_t block = from->block_elements, lead = rest->first % block;
    size_t reach = source->data ? rest->count : wb_min(rest->count, step - rest->first % step);
    size_t whole = lead ? 0 : reach / block;
    const void *bytes;
    WB_TRY(wb_source_view(source, rest->first / block * from->block_bytes,
                          wb_max(whole, 1) * from->block_bytes, scratch, &bytes, err));
    if (whole) {
        wb_decode(from, bytes, whole, rest->as, rest->out, rest->bypass_cache);
        advance(rest, whole * block);
        return WB_OK;
    }
    float values[LARGEST_BLOCK];
    size_t count = wb_min(rest->count, block - lead), width = rest->as->block_bytes;
    wb_decode(from, bytes, 1, rest->as, values, false);
    memcpy(rest->out, (char *)values + lead * width, count * width);
    advance(rest, count);
    return WB_OK;
}

static wb_status decode_range(request rest, wb_error *err) {
    const wb_encoding *from = rest.tensor->form.encoding;
    const wb_source *source = rest.tensor->streams[WB_STREAM_DATA];
    if (rest.count == 0)
        return WB_OK;
    if (wb_form_is_packed(&rest.tensor->form))
        return decode_packed(rest, err);
    if (from == rest.as && !source->data)
        return wb_source_read(source, rest.first * from->block_bytes,
                              rest.count * from->block_bytes, rest.out, err);
    size_t step = source->data ? TILE : wb_tensor_step(rest.tensor, TILE);
    void *scratch = NULL;
    if (!source->data) {
        scratch = malloc((wb_min(rest.count, step) / from->block_elements + 1) * from->block_bytes);
        if (!scratch)
            return wb_fail_memory(err);
    }
    wb_status status = WB_OK;
    while (rest.count && !status)
        status = decode_some(&rest, step, scratch, err);
    free(scratch);
    return status;
}

wb_status wb_tensor_values(const wb_tensor *tensor, uint64_t first, size_t count, float *out,
                           wb_error *err) {
    request range = {tensor, first, count, WB_ENCODING(WB_F32), (char *)out, false};
    return decode_range(range, err);
}

/* Chunks meet where the output's huge pages do. Two threads that first touch one page together
 * would both have the system clear it. */
static uint64_t chunk_start(const request *range, uint64_t index) {
    uint64_t bytes = index ? index * CHUNK_BYTES - (uintptr_t)range->out % CHUNK_BYTES : 0;
    return wb_min(wb_div_up(bytes, range->as->block_bytes), range->count);
}

static wb_status decode_chunk(void *context, uint64_t index, void *scratch, wb_error *err) {
    (void)scratch;
    request chunk = *(const request *)context;
    uint64_t start = chunk_start(&chunk, index);
    chunk.count = chunk_start(&chunk, index + 1);
    advance(&chunk, start);
    /* A caller may well decode the same tensor again, so its pages stay. */
    wb_scan *scan = wb_scan_switch(NULL);
    wb_status status = decode_range(chunk, err);
    wb_scan_switch(scan);
    return status;
}

static wb_status check_range(uint64_t first, uint64_t count, uint64_t size, const char *unit,
                             wb_error *err) {
    if (wb_fits(first, count, size))
        return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT,
                   "%" PRIu64 " %s from offset %" PRIu64 " are out of range: it has %" PRIu64,
                   count, unit, first, size);
}

static wb_status decode_in_parallel(request range, const wb_run *run, wb_error *err) {
    uint64_t bytes = range.count * range.as->block_bytes;
    if (bytes <= CHUNK_BYTES)
        return decode_range(range, err);
    /* The system clears a fresh page through the cache, so ordinary stores find it there. */
    range.bypass_cache = bytes > CACHE_BYTES && !wb_page_is_fresh(range.out + bytes / 2);
    uint64_t chunks = wb_div_up((uintptr_t)range.out % CHUNK_BYTES + bytes, CHUNK_BYTES);
    return wb_parallel_for(&(wb_job){decode_chunk, &range, chunks, 0, bytes}, run, err);
}

wb_status wb_tensor_read(const wb_tensor *tensor, uint64_t first, uint64_t count,
                         const wb_encoding *as, void *out, const wb_run *run, wb_error *err) {
    if (as->id != WB_F32 && as->id != WB_F16 && as->id != WB_BF16)
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "tensors decode to float32, float16 or bfloat16, not %s", as->name);
    if (check_range(first, count, tensor->size, "elements", err))
        return wb_tensor_blame(tensor, err);
    wb_turn turn = {.unfinished = first + count < tensor->size};
    wb_status status = wb_tensor_prepare_values(tensor, &(wb_pass){run, false, &turn}, err);
    if (!status && decode_in_parallel((request){tensor, first, count, as, out, false}, run, err))
        status = wb_tensor_blame(tensor, err);
    wb_turn_end(&turn);
    return status;
}

wb_status wb_tensor_bytes(const wb_tensor *tensor, wb_stream stream, const wb_run *run,
                          const void **out, wb_error *err) {
    bool present = (unsigned)stream < WB_STREAM_COUNT && tensor->streams[stream];
    const void *bytes = present ? tensor->streams[stream]->data : "";
    wb_turn turn = {.unfinished = !bytes};
    wb_status status = prepare_bytes(tensor, &(wb_pass){run, false, &turn}, err);
    wb_turn_end(&turn);
    if (!status)
        *out = bytes;
    return status;
}

typedef struct byte_request {
    const wb_source *source;
    uint64_t offset, size, step;
    char *out;
} byte_request;

static wb_status copy_chunk(void *context, uint64_t index, void *scratch, wb_error *err) {
    (void)scratch;
    const byte_request *range = context;
    uint64_t done = index * range->step;
    return wb_source_read(range->source, range->offset + done,
                          wb_min(range->step, range->size - done), range->out + done, err);
}

static wb_status copy_in_parallel(byte_request range, const wb_run *run, wb_error *err) {
    if (range.size == 0)
        return WB_OK;
    range.step = wb_source_task_size(range.source);
    wb_job job = {copy_chunk, &range, wb_div_up(range.size, range.step), 0, range.size};
    return wb_parallel_for(&job, run, err);
}

wb_status wb_tensor_read_bytes(const wb_tensor *tensor, wb_stream stream, uint64_t offset,
                               uint64_t size, void *out, const wb_run *run, wb_error *err) {
    uint64_t stream_size = wb_tensor_stream_size(tensor, stream);
    if (check_range(offset, size, stream_size, "bytes", err))
        return wb_tensor_blame(tensor, err);
    byte_request range = {size ? tensor->streams[stream] : NULL, offset, size, 0, out};
    wb_turn turn = {.unfinished = offset + size < stream_size};
    wb_status status = prepare_bytes(tensor, &(wb_pass){run, false, &turn}, err);
    if (!status && copy_in_parallel(range, run, err))
        status = wb_tensor_blame(tensor, err);
    wb_turn_end(&turn);
    return status;
}
