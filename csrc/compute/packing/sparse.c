/* Packing as a bitmask or as 2:4, a range at a time. model/packed/sparse.c describes the layouts.
 * Both begin with one 32-bit word of positions for every 32 elements, and go on with f32 values. */
#include <inttypes.h>
#include <stdlib.h>

#include "compute/packing/packing.h"

typedef struct sparse_source {
    wb_source base;
    bool prune;       /* 2:4 */
    uint64_t *before; /* bitmask: the values stored before each piece, and in all; NULL for 2:4 */
} sparse_source;

/* One piece of the tensor, packed. */
typedef struct packing {
    uint8_t positions[WB_PIECE / 8];
    uint32_t values[WB_PIECE];
    size_t stored;
} packing;

/* Anything but +0.0 is stored, so -0.0 comes back. */
static void pack_bitmask(const float *values, size_t count, packing *out) {
    size_t stored = 0;
    for (size_t at = 0; at < count; at += 8) {
        unsigned byte = 0;
        for (size_t i = 0; i < wb_min(8, count - at); i++) {
            uint32_t bits = wb_load_u32(values + at + i);
            out->values[stored] = bits;
            stored += bits != 0;
            byte |= (unsigned)(bits != 0) << i;
        }
        out->positions[at / 8] = (uint8_t)byte;
    }
    out->stored = stored;
}

static wb_status fail_2_4(const wb_tensor *tensor, uint64_t first, wb_error *err) {
    wb_error_set(err, WB_ERR_DATA,
                 "elements %" PRIu64 " to %" PRIu64 " hold more than the two non-zero values that "
                 "sparse_2_4 can keep: ask for prune to keep the two largest, or use bitmask",
                 first, first + 3);
    return wb_tensor_blame(tensor, err);
}

static bool is_crowded(const float *group) {
    return (group[0] != 0) + (group[1] != 0) + (group[2] != 0) + (group[3] != 0) > 2;
}

static wb_status check_2_4(void *tensor, uint64_t first, const float *values, size_t count,
                           wb_error *err) {
    int crowded = 0;
    for (size_t at = 0; at < count; at += 4)
        crowded |= is_crowded(values + at);
    for (size_t at = 0; crowded && at < count; at += 4)
        if (is_crowded(values + at))
            return fail_2_4(tensor, first + at, err);
    return WB_OK;
}

/* A bit for each of the two largest magnitudes, the earlier of equals. */
static unsigned two_largest(const float *group) {
    uint64_t best = 0, second = 0;
    for (unsigned i = 0; i < 4; i++) {
        uint32_t bits = wb_load_u32(group + i);
        uint64_t rank = ((uint64_t)(bits & INT32_MAX) + (bits != 0)) << 2 | (3 - i);
        second = wb_max(second, wb_min(best, rank));
        best = wb_max(best, rank);
    }
    return 8u >> (best & 3) | 8u >> (second & 3);
}

/* Anything but +0.0 asks for a place, so -0.0 is kept wherever there is room. False if some group
 * had no room for all. */
static bool pack_2_4(const float *values, size_t count, packing *out) {
    /* The positions for each set of at most two, ordered as HK's own encoder does: rising, but a
     * lone value first. */
    static const uint8_t nibbles[16] = {
        [0] = 0x4, [1] = 0x4, [2] = 0x1, [4] = 0x2,  [8] = 0x3, [3] = 0x4,
        [5] = 0x8, [9] = 0xC, [6] = 0x9, [10] = 0xD, [12] = 0xE};
    bool roomy = true;
    for (size_t g = 0; g < count / 4; g++, values += 4) {
        unsigned wanted = 0;
        for (unsigned i = 0; i < 4; i++)
            wanted |= (unsigned)(wb_load_u32(values + i) != 0) << i;
        unsigned nibble = nibbles[wanted];
        if (!nibble) {
            nibble = nibbles[two_largest(values)];
            roomy = false;
        }
        out->positions[g / 2] |= (uint8_t)(nibble << (g % 2 * 4));
        out->values[2 * g] = wb_load_u32(values + (nibble & 3));
        out->values[2 * g + 1] = wb_load_u32(values + (nibble >> 2));
    }
    out->stored = count / 2;
    return roomy;
}

static uint64_t stored_before(const sparse_source *source, uint64_t piece) {
    return source->before ? source->before[piece] : piece * (WB_PIECE / 2);
}

static wb_status pack_piece(const sparse_source *source, uint64_t piece, packing *out,
                            wb_error *err) {
    wb_tensor *input = source->base.inputs[0];
    float values[WB_PIECE];
    size_t count = wb_min(WB_PIECE, input->size - piece * WB_PIECE);
    WB_TRY(wb_tensor_values(input, piece * WB_PIECE, count, values, err));
    memset(out->positions, 0, sizeof out->positions);
    if (!source->before) {
        bool roomy = pack_2_4(values, count, out);
        return roomy || source->prune ? WB_OK
                                      : check_2_4(input, piece * WB_PIECE, values, count, err);
    }
    pack_bitmask(values, count, out);
    if (out->stored == source->before[piece + 1] - source->before[piece])
        return WB_OK;
    wb_error_set(err, WB_ERR_ARGUMENT, "its values changed while it was being encoded");
    return wb_tensor_blame(input, err);
}

/* The piece that stores this value. */
static uint64_t find_piece(const sparse_source *source, uint64_t value) {
    uint64_t low = 0, high = wb_div_up(source->base.inputs[0]->size, WB_PIECE);
    while (high - low > 1) {
        uint64_t middle = low + (high - low) / 2;
        *(stored_before(source, middle) <= value ? &low : &high) = middle;
    }
    return low;
}

static wb_status read_sparse(const wb_source *base, uint64_t offset, size_t size, void *out,
                             wb_error *err) {
    const sparse_source *source = (const sparse_source *)base;
    uint64_t values_at = wb_sparse_values_at(base->inputs[0]->size), end = offset + size;
    packing packed;
    for (uint64_t at = offset, taken; at < end; at += taken) {
        char *to = (char *)out + (at - offset);
        if (at < values_at) {
            size_t skip = at % sizeof packed.positions;
            WB_TRY(pack_piece(source, at / sizeof packed.positions, &packed, err));
            taken = wb_min(wb_min(end, values_at) - at, sizeof packed.positions - skip);
            memcpy(to, packed.positions + skip, taken);
        } else {
            uint64_t value = (at - values_at) / 4, piece = find_piece(source, value);
            size_t skip = value - stored_before(source, piece);
            WB_TRY(pack_piece(source, piece, &packed, err));
            taken = wb_min(end - at, (packed.stored - skip) * 4);
            memcpy(to, packed.values + skip, taken);
        }
    }
    return WB_OK;
}

static void destroy_sparse(wb_source *base) {
    free(((sparse_source *)base)->before);
}

/* Takes over `before`. */
static wb_status make_sparse(const wb_tensor *tensor, wb_form form, uint64_t stored, bool prune,
                             uint64_t *before, wb_tensor **out, wb_error *err) {
    static const wb_source_ops ops = {.read = read_sparse, .destroy = destroy_sparse};
    sparse_source *source = wb_packed_source(sizeof *source, &ops, tensor,
                                             wb_sparse_values_at(tensor->size) + 4 * stored, 4);
    if (!source) {
        free(before);
        return wb_fail_memory(err);
    }
    source->prune = prune;
    source->before = before;
    float ratio = (float)((double)(tensor->size - stored) / (double)wb_max(tensor->size, 1));
    form.sparsity_ratio_bits = wb_load_u32(&ratio);
    return wb_tensor_of_source(tensor->name, &form, &source->base, out, err);
}

static wb_status scan_in_turn(const wb_tensor *tensor, wb_visit *visit, void *context,
                              const wb_run *run, wb_error *err) {
    wb_turn turn = {0};
    wb_status status = wb_tensor_prepare_values(tensor, &(wb_pass){run, false, &turn}, err);
    if (!status)
        status = wb_packed_scan(tensor, visit, context, run, err);
    wb_turn_end(&turn);
    return status;
}

static wb_status count_stored(void *counts, uint64_t first, const float *values, size_t count,
                              wb_error *err) {
    (void)err;
    uint32_t stored = 0;
    for (size_t i = 0; i < count; i++)
        stored += wb_load_u32(values + i) != 0;
    ((uint64_t *)counts)[first / WB_PIECE] = stored;
    return WB_OK;
}

wb_status wb_packed_to_bitmask(const wb_tensor *tensor, wb_form form,
                               const wb_encode_options *options, wb_tensor **out, wb_error *err) {
    size_t pieces = wb_div_up(tensor->size, WB_PIECE);
    uint64_t *before = calloc(pieces + 1, sizeof *before);
    if (!before)
        return wb_fail_memory(err);
    wb_status status = scan_in_turn(tensor, count_stored, before + 1, &options->run, err);
    if (status != WB_OK) {
        free(before);
        return status;
    }
    for (size_t i = 0; i < pieces; i++)
        before[i + 1] += before[i];
    return make_sparse(tensor, form, before[pieces], false, before, out, err);
}

wb_status wb_packed_to_2_4(const wb_tensor *tensor, wb_form form, const wb_encode_options *options,
                           wb_tensor **out, wb_error *err) {
    if (tensor->size % 4)
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "sparse_2_4 needs a multiple of four elements, and shape %s is not: use "
                       "bitmask",
                       wb_form_shape_text(&form).text);
    if (!options->prune)
        WB_TRY(scan_in_turn(tensor, check_2_4, (void *)tensor, &options->run, err));
    return make_sparse(tensor, form, tensor->size / 2, options->prune, NULL, out, err);
}
