#include "compute/rounded.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "codec/decode.h"
#include "codec/encode.h"
#include "compute/encode.h"
#include "hash/hash.h"
#include "model/packed.h"
#include "model/stream.h"

enum {
    TILE = 64 * 1024, /* floats: computed at once, and used while they are in L2 */
    PIECE = 2048,     /* floats: rounded and compared while they are in L1 */
};

enum { EXACT, BEFORE, STORED }; /* its inputs; the last two may be missing */

/* Several threads may read one tile, and then all store the same sums. */
typedef struct tile_sums {
    _Atomic double whole, kept, kept_in_f16;
} tile_sums;

/* It encodes the exact values itself, unless it has a STORED input to take the bytes from. Its
 * unit is one tile, so that the sums do not depend on the ranges that are read. */
typedef struct rounded {
    wb_source source;
    const wb_encoding *to;
    bool stochastic;
    uint64_t seed;
    size_t tile, piece; /* in elements */
    size_t measured_tiles;
    tile_sums sums[];
} rounded;

/* ---- Reading -------------------------------------------------------------------------------- */

typedef struct workspace {
    float *exact;           /* of a tile */
    float *before, *stored; /* of a piece */
    wb_update_sums sums;
} workspace;

static size_t bytes_for(const wb_encoding *to, uint64_t elements) {
    return elements / to->block_elements * to->block_bytes;
}

static wb_status round_piece(const rounded *self, workspace *work, const float *exact,
                             uint64_t first, size_t count, char *out, wb_error *err) {
    wb_tensor *const *inputs = self->source.inputs;
    if (self->stochastic)
        wb_round_stochastically(self->to, exact, count, self->seed, first, work->stored);
    if (!inputs[STORED])
        WB_TRY(wb_encode(self->to, self->stochastic ? work->stored : exact, count, out, err));
    if (!inputs[BEFORE])
        return WB_OK;
    WB_TRY(wb_tensor_values(inputs[BEFORE], first, count, work->before, err));
    if (!self->stochastic)
        wb_decode(self->to, out, count / self->to->block_elements, WB_ENCODING(WB_F32),
                  work->stored, false);
    wb_add_update_sums(work->before, exact, work->stored, count, &work->sums);
    return WB_OK;
}

static wb_status round_tile(rounded *self, workspace *work, uint64_t index, char *out,
                            wb_error *err) {
    wb_tensor *const *inputs = self->source.inputs;
    uint64_t first = index * self->tile;
    size_t count = wb_min(self->tile, inputs[EXACT]->size - first);
    if (inputs[STORED])
        WB_TRY(wb_source_read(inputs[STORED]->streams[WB_STREAM_DATA], index * self->source.unit,
                              bytes_for(self->to, count), out, err));
    WB_TRY(wb_tensor_values(inputs[EXACT], first, count, work->exact, err));
    work->sums = (wb_update_sums){0};
    for (size_t at = 0; at < count; at += self->piece)
        WB_TRY(round_piece(self, work, work->exact + at, first + at,
                           wb_min(self->piece, count - at), out + bytes_for(self->to, at), err));
    if (inputs[BEFORE]) {
        atomic_store(&self->sums[index].whole, work->sums.whole);
        atomic_store(&self->sums[index].kept, work->sums.kept);
        atomic_store(&self->sums[index].kept_in_f16, work->sums.kept_in_f16);
    }
    return WB_OK;
}

static wb_status read_rounded(const wb_source *source, uint64_t offset, size_t size, void *out,
                              wb_error *err) {
    rounded *self = (rounded *)source;
    float *floats = aligned_alloc(64, wb_round_up((self->tile + 2 * self->piece) * 4, 64));
    if (!floats)
        return wb_fail_memory(err);
    workspace work = {.exact = floats,
                      .before = floats + self->tile,
                      .stored = floats + self->tile + self->piece};
    wb_status status = WB_OK;
    for (size_t done = 0; done < size && !status; done += source->unit)
        status = round_tile(self, &work, (offset + done) / source->unit, (char *)out + done, err);
    free(floats);
    return status;
}

/* ---- Making one ----------------------------------------------------------------------------- */

static const wb_source_ops rounded_ops = {.read = read_rounded};

static uint64_t seed_of(wb_str name) {
    return (uint64_t)wb_crc32c(0, name.data, name.size) << 32 | wb_crc32(0, name.data, name.size);
}

/* `inputs` are as in the source. */
static rounded *rounded_new(const wb_tensor *const inputs[3], const wb_encoding *to) {
    uint64_t size = inputs[EXACT]->size, block = to->block_elements;
    size_t piece = inputs[BEFORE] ? wb_tensor_step(inputs[BEFORE], PIECE) : PIECE;
    size_t tile = wb_max(wb_tensor_step(inputs[EXACT], TILE), piece);
    if (inputs[STORED])
        tile = wb_tensor_step(inputs[STORED], tile);
    tile = wb_max(wb_div_up(wb_min(tile, size), block), 1) * block;
    size_t measured_tiles = inputs[BEFORE] ? wb_div_up(size, tile) : 0;
    rounded *self = wb_source_new(sizeof *self + measured_tiles * sizeof *self->sums, &rounded_ops,
                                  bytes_for(to, size));
    if (!self)
        return NULL;
    self->to = to;
    self->tile = tile;
    self->piece = wb_min(wb_round_up(piece, block), tile);
    self->measured_tiles = measured_tiles;
    self->source.unit = bytes_for(to, tile);
    for (size_t i = 0; i < 3; i++)
        self->source.inputs[i] = wb_tensor_retain(inputs[i]);
    return self;
}

/* `inputs[STORED]`, if there is one, has the very bytes that the result is to have. */
static wb_status make_rounded(const wb_tensor *const inputs[3], const wb_tensor *like,
                              bool stochastic, wb_tensor **out, wb_error *err) {
    rounded *self = rounded_new(inputs, like->form.encoding);
    if (!self)
        return wb_fail_memory(err);
    self->stochastic = stochastic;
    self->seed = seed_of(like->name);
    WB_TRY(wb_tensor_of_source(like->name, &like->form, &self->source, out, err));
    (*out)->has_source_offset = like->has_source_offset;
    (*out)->source_offset = like->source_offset;
    return WB_OK;
}

/* By way of f32, which refuses a double that would overflow. */
static wb_status round_floats(const wb_tensor *exact, const wb_tensor *before,
                              const wb_tensor *like, bool stochastic, wb_tensor **out,
                              wb_error *err) {
    wb_tensor *narrowed = NULL;
    if (exact->form.encoding->id == WB_F64)
        WB_TRY(wb_tensor_recode(exact, WB_ENCODING(WB_F32), &narrowed, err));
    const wb_tensor *inputs[3] = {narrowed ? narrowed : exact, before};
    wb_status status = make_rounded(inputs, like, stochastic, out, err);
    wb_tensor_release(narrowed);
    return status;
}

/* The values of a packed form lie in no one range of its bytes, so they cannot be measured as they
 * are written. A twin in f32 measures them, and stands in the place of the unrounded values. */
static wb_status watch_packed(const wb_tensor *exact, const wb_tensor *before,
                              const wb_tensor *encoded, wb_tensor **out, wb_error *err) {
    wb_tensor *decoded, *twin = NULL;
    WB_TRY(wb_packed_expand(encoded, &decoded, err));
    wb_status status =
        make_rounded((const wb_tensor *[]){exact, before, decoded}, decoded, false, &twin, err);
    wb_tensor_release(decoded);
    if (!status)
        status = wb_tensor_rename(encoded, encoded->name, out, err);
    if (status)
        wb_tensor_release(twin);
    else
        (*out)->unrounded = twin;
    return status;
}

wb_status wb_tensor_round(const wb_tensor *tensor, const wb_tensor *encoded, bool stochastic,
                          wb_tensor **out, wb_error *err) {
    const wb_tensor *exact = wb_tensor_exact(tensor);
    const wb_tensor *before = tensor->unadapted;
    const wb_encoding *to = encoded->form.encoding;
    bool is_computed = tensor->unrounded || to != tensor->form.encoding;
    stochastic &= wb_rounds_stochastically(to);
    if (!is_computed || !(before || stochastic)) {
        *out = wb_tensor_retain(encoded);
        return WB_OK;
    }
    if (wb_form_is_packed(&encoded->form))
        return watch_packed(exact, before, encoded, out, err);
    if (wb_encoding_is_dense(to))
        return round_floats(exact, before, encoded, stochastic, out, err);
    return make_rounded((const wb_tensor *[]){exact, before, encoded}, encoded, false, out, err);
}

/* ---- Measuring ------------------------------------------------------------------------------ */

/* The tensor whose reads measure this one, or NULL. */
static const wb_tensor *find_meter(const wb_tensor *tensor) {
    const wb_tensor *meter = wb_form_is_packed(&tensor->form) ? tensor->unrounded : tensor;
    const wb_source *data = meter ? meter->streams[WB_STREAM_DATA] : NULL;
    return data && data->ops == &rounded_ops && data->inputs[BEFORE] ? meter : NULL;
}

wb_status wb_rounded_measure(const wb_tensor *tensor, bool will_be_read, const wb_run *run,
                             wb_error *err) {
    wb_placement placement = {.tensor = find_meter(tensor)};
    if (!placement.tensor || (will_be_read && placement.tensor == tensor))
        return WB_OK;
    return wb_stream_tensors(&placement, 1, NULL, run, err);
}

wb_update_sums wb_rounded_sums(const wb_tensor *tensor) {
    const wb_tensor *meter = find_meter(tensor);
    const rounded *self = meter ? (const rounded *)meter->streams[WB_STREAM_DATA] : NULL;
    wb_update_sums total = {0};
    for (size_t i = 0; self && i < self->measured_tiles; i++) {
        total.whole += atomic_load(&self->sums[i].whole);
        total.kept += atomic_load(&self->sums[i].kept);
        total.kept_in_f16 += atomic_load(&self->sums[i].kept_in_f16);
    }
    return total;
}
