/* A tensor in another encoding, as a source that encodes whichever blocks are asked for. */
#include "compute/encode.h"

#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "codec/encode.h"
#include "compute/calibrated.h"
#include "model/packed.h"

enum {
    TILE = 64 * 1024,       /* floats: with their encoded bytes they stay in L2 */
    STORED_TILE = 8 * 1024, /* of an input in memory, which is fetched a tile ahead */
    LEAST_GRAIN = 256,      /* floats: fewer cost as much to encode */
};

typedef struct encoded {
    wb_source source;
    const wb_encoding *to;
} encoded;

typedef wb_status (*tile_encoder)(const wb_tensor *input, const wb_encoding *to, uint64_t block,
                                  size_t blocks, void *tile, void *out, wb_error *err);

/* Points at a run of the input's own blocks. */
static wb_status view_blocks(const wb_tensor *input, uint64_t block, size_t blocks, void *tile,
                             const void **out, wb_error *err) {
    size_t width = input->form.encoding->block_bytes;
    return wb_source_view(input->streams[WB_STREAM_DATA], block * width, blocks * width, tile, out,
                          err);
}

static wb_status repack_tile(const wb_tensor *input, const wb_encoding *to, uint64_t block,
                             size_t blocks, void *tile, void *out, wb_error *err) {
    (void)to;
    const void *bytes;
    WB_TRY(view_blocks(input, block, blocks, tile, &bytes, err));
    return wb_repack_q4_k_soa(bytes, blocks, out, err);
}

/* Decoding would turn a double that is too large for f32 into an infinity without a word. */
static wb_status narrow_doubles(const wb_tensor *input, uint64_t first, size_t count, float *tile,
                                wb_error *err) {
    const void *doubles;
    WB_TRY(view_blocks(input, first, count, tile, &doubles, err));
    for (size_t i = 0; i < count; i++) {
        double value = wb_load_f64((const char *)doubles + i * sizeof value);
        if (isfinite(value) && isinf((float)value))
            return wb_fail(err, WB_ERR_DATA, "the value %g would overflow: keep it as f64", value);
        wb_store_f32(&tile[i], (float)value);
    }
    return WB_OK;
}

static bool is_stored(const wb_tensor *input) {
    return input->streams[WB_STREAM_DATA]->data && !wb_form_is_packed(&input->form);
}

/* The stored bytes of up to `count` values from `first` on, if they lie in memory in that order. */
static wb_str stored_bytes(const wb_tensor *input, uint64_t first, uint64_t count) {
    const wb_encoding *from = input->form.encoding;
    if (!is_stored(input))
        return wb_cstr("");
    uint64_t blocks = wb_min(count, input->size - first) / from->block_elements;
    return (wb_str){input->streams[WB_STREAM_DATA]->data +
                        first / from->block_elements * from->block_bytes,
                    blocks * from->block_bytes};
}

static wb_status encode_tile(const wb_tensor *input, const wb_encoding *to, uint64_t block,
                             size_t blocks, void *tile, void *out, wb_error *err) {
    uint64_t first = block * to->block_elements, count = blocks * to->block_elements;
    wb_encoding_id from = wb_form_is_packed(&input->form) ? WB_UNKNOWN : input->form.encoding->id;
    const void *values = tile;
    if (from == WB_F32 && (uintptr_t)input->streams[WB_STREAM_DATA]->data % sizeof(float) == 0)
        WB_TRY(view_blocks(input, first, count, tile, &values, err));
    else if (from == WB_F64)
        WB_TRY(narrow_doubles(input, first, count, tile, err));
    else
        WB_TRY(wb_tensor_values(input, first, count, tile, err));
    return wb_encode_and_fetch(to, values, blocks, stored_bytes(input, first + count, count), out,
                               err);
}

static wb_status read_encoded(const wb_source *source, uint64_t offset, size_t size, void *out,
                              wb_error *err) {
    const wb_tensor *input = source->inputs[0];
    const wb_encoding *to = ((const encoded *)source)->to, *from = input->form.encoding;
    bool repack = from->id == WB_Q4_K && to->id == WB_Q4_K_SOA && wb_form_is_plain(&input->form);
    tile_encoder encoder = repack ? repack_tile : encode_tile;
    uint64_t first = offset / to->block_bytes, blocks = size / to->block_bytes;
    size_t tile_size = wb_tensor_step(input, is_stored(input) ? STORED_TILE : TILE);
    size_t step = wb_min(blocks, wb_div_up(tile_size, to->block_elements));
    void *tile = malloc(step * to->block_elements * (from->id == WB_F64 ? 8 : 4));
    wb_status status = tile ? WB_OK : wb_fail_memory(err);
    for (uint64_t done = 0; done < blocks && !status; done += step)
        status = encoder(input, to, first + done, wb_min(step, blocks - done), tile,
                         (char *)out + done * to->block_bytes, err);
    free(tile);
    return status;
}

static wb_status require_encoder(const wb_encoding *encoding, wb_error *err) {
    return wb_encoding_describe(encoding).encodes ? WB_OK : wb_check_can_encode(encoding, err);
}

static wb_status encode_blocks(const wb_tensor *input, wb_str name, const wb_encoding *to,
                               wb_tensor **out, wb_error *err) {
    static const wb_source_ops ops = {.read = read_encoded};
    wb_form form = wb_form_as(&input->form, to);
    uint64_t size = 0;
    WB_TRY(wb_form_require_whole_blocks(&form, err));
    wb_form_bytes(&form, &size);
    encoded *blocks = wb_source_new(sizeof *blocks, &ops, size);
    if (!blocks)
        return wb_fail_memory(err);
    blocks->to = to;
    blocks->source.unit = to->block_bytes;
    blocks->source.inputs[0] = wb_tensor_retain(input);
    uint64_t grain = wb_max(wb_tensor_step(input, 1), LEAST_GRAIN);
    wb_source_raise_grain(&blocks->source, wb_div_up(grain, to->block_elements) * to->block_bytes);
    return wb_tensor_of_source(name, &form, &blocks->source, out, err);
}

static wb_status encode_values(const wb_tensor *input, wb_str name, const wb_encoding *to,
                               const wb_encode_options *options, wb_tensor **out, wb_error *err) {
    WB_TRY(wb_tensor_require_values(input, err));
    if (to == input->form.encoding && wb_encoding_is_dense(to) && wb_form_is_packed(&input->form))
        return wb_packed_expand(input, out, err);
    wb_statistics statistics;
    WB_TRY(require_encoder(to, err));
    WB_TRY(wb_calibration_for(input, to, options, &statistics, err));
    if (to->kind == WB_KIND_PACKED)
        return wb_packed_encode(input, to, options, out, err);
    if (statistics.tensor)
        return wb_calibrated_encode(input, name, to, &statistics, out, err);
    return encode_blocks(input, name, to, out, err);
}

/* `input` has the tensor's values, perhaps unrounded. */
static wb_status encode(const wb_tensor *tensor, const wb_tensor *input, const wb_encoding *to,
                        const wb_encode_options *options, wb_tensor **out, wb_error *err) {
    static const wb_encode_options defaults;
    if (to == tensor->form.encoding && tensor->form.layout == WB_ROW_MAJOR) {
        *out = wb_tensor_retain(tensor);
        return WB_OK;
    }
    if (encode_values(input, tensor->name, to, options ? options : &defaults, out, err))
        return wb_tensor_blame(tensor, err);
    (*out)->has_source_offset = tensor->has_source_offset;
    (*out)->source_offset = tensor->source_offset;
    return WB_OK;
}

wb_status wb_tensor_encode(const wb_tensor *tensor, const wb_encoding *encoding,
                           const wb_encode_options *options, wb_tensor **out, wb_error *err) {
    const wb_tensor *input = wb_tensor_exact(tensor);
    return encode(tensor, input, encoding, options, out, err);
}

wb_status wb_tensor_recode(const wb_tensor *tensor, const wb_encoding *to, wb_tensor **out,
                           wb_error *err) {
    return encode(tensor, tensor, to, NULL, out, err);
}
