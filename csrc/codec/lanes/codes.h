/* The kernels of codec/codes.h. The tier that includes this first defines three more operations:
 * load_codes widens LANES bytes, pick_level chooses among sixteen floats that load_levels has read,
 * and gather loads a float from each lane's own place. */
#ifndef WB_CODEC_LANES_CODES_H
#define WB_CODEC_LANES_CODES_H

#include "codec/codes.h"

/* Eight codes, side by side in the low bits, get a byte each. */
INLINE uint64_t spread_eight(uint64_t x, unsigned bits) {
    uint64_t four = ((uint64_t)1 << 4 * bits) - 1;
    uint64_t two = (((uint64_t)1 << 2 * bits) - 1) * 0x0000000100000001;
    uint64_t one = (((uint64_t)1 << bits) - 1) * 0x0001000100010001;
    x = (x & four) | (x >> 4 * bits & four) << 32;
    x = (x & two) | (x >> 2 * bits & two) << 16;
    return (x & one) | (x >> bits & one) << 8;
}

INLINE void spread_any(const uint8_t *restrict stream, unsigned bits, size_t count,
                       uint8_t *restrict codes) {
    size_t size = wb_div_up(count * bits, 8), at = 0;
    for (; at + 8 <= size; at += bits, codes += 8)
        wb_store_u64(codes, spread_eight(wb_load_u64(stream + at), bits));
    for (; at < size; at += bits, codes += 8) {
        uint64_t last = 0;
        memcpy(&last, stream + at, wb_min(size - at, bits));
        wb_store_u64(codes, spread_eight(last, bits));
    }
}

/* The compiler makes vector code of the loops for two and four bits. */
KERNEL void spread(const uint8_t *restrict stream, unsigned bits, bool high_first, size_t count,
                   uint8_t *restrict codes) {
    size_t size = wb_div_up(count * bits, 8);
    if (high_first) {
        for (size_t i = 0; i < size; i++)
            wb_store_u16(codes + 2 * i, (uint16_t)((stream[i] >> 4 | stream[i] << 8) & 0x0F0F));
    } else if (bits == 4) {
        for (size_t i = 0; i < size; i++)
            wb_store_u16(codes + 2 * i, (uint16_t)((stream[i] | stream[i] << 4) & 0x0F0F));
    } else if (bits == 2) {
        for (size_t i = 0; i < size; i++) {
            uint32_t pairs = stream[i] | (uint32_t)stream[i] << 12;
            wb_store_u32(codes + 4 * i, (pairs | pairs << 6) & 0x03030303);
        }
    } else {
        spread_any(stream, bits, count, codes);
    }
}

KERNEL void take_nibbles(const uint8_t *restrict packed, unsigned shift, size_t count,
                         uint8_t *restrict codes) {
    for (size_t i = 0; i < count; i++)
        codes[i] = (uint8_t)(wb_load_u32(packed + 4 * i) >> shift & 15);
}

INLINE void transpose_edge(const uint8_t *in, size_t in_stride, size_t rows, size_t columns,
                           uint8_t *out, size_t out_stride) {
    for (size_t row = 0; row < rows; row++)
        for (size_t column = 0; column < columns; column++)
            memcpy(out + column * out_stride + 4 * row, in + row * in_stride + 4 * column, 4);
}

enum { PREFETCHED_ROWS = 32 };

/* Each row is on a page of its own, where the processor does not look ahead by itself. */
INLINE void prefetch_rows(const uint8_t *in, size_t stride, size_t size) {
    for (size_t row = 0; row < LANES; row++, in += stride) {
        for (size_t at = 0; at < size; at += 64)
            __builtin_prefetch(in + at, 0, 2);
        __builtin_prefetch(in + size - 1, 0, 2);
    }
}

KERNEL void transpose(const uint8_t *in, size_t in_stride, size_t rows, size_t columns,
                      uint8_t *out, size_t out_stride) {
    for (; rows >= LANES; rows -= LANES, in += LANES * in_stride, out += sizeof(words)) {
        size_t column = 0;
        if (rows >= PREFETCHED_ROWS + LANES)
            prefetch_rows(in + PREFETCHED_ROWS * in_stride, in_stride, 4 * columns);
        for (; column + 4 <= columns; column += 4) {
            floats four[4];
            gather_four(in + 4 * column, in_stride, four);
            for (size_t i = 0; i < 4; i++)
                memcpy(out + (column + i) * out_stride, &four[i], sizeof four[i]);
        }
        transpose_edge(in + 4 * column, in_stride, LANES, columns - column,
                       out + column * out_stride, out_stride);
    }
    transpose_edge(in, in_stride, rows, columns, out, out_stride);
}

/* Without `codes`, the levels are in `out` already. */
INLINE void scale_groups(const uint8_t *codes, const float *levels, size_t count,
                         wb_scaling scaling, float *out) {
    static const float unused[16];
    level_table table = load_levels(levels ? levels : unused);
    for (size_t i = 0, group = 0; i < count; group++) {
        size_t end = wb_min(count, i + scaling.group_size);
        float zero = wb_of_group(scaling.zeros, group);
        float scale = wb_of_group(scaling.scales, group);
        float bias = wb_of_group(scaling.biases, group);
        for (; i + LANES <= end; i += LANES) {
            floats value;
            if (!codes)
                memcpy(&value, out + i, sizeof value);
            else if (levels)
                value = pick_level(table, load_codes(codes + i));
            else
                value = to_floats(load_codes(codes + i));
            value = (value - zero) * scale + bias;
            memcpy(out + i, &value, sizeof value);
        }
        for (; i < end; i++) {
            float value = !codes ? out[i] : levels ? levels[codes[i] & 15] : (float)codes[i];
            out[i] = (value - zero) * scale + bias;
        }
    }
}

KERNEL __attribute__((nonnull(1))) void scale_codes(const uint8_t *codes, const float *levels,
                                                    size_t count, const wb_scaling *scaling,
                                                    float *out) {
    if (levels)
        scale_groups(codes, levels, count, *scaling, out);
    else
        scale_groups(codes, NULL, count, *scaling, out);
}

KERNEL void scale_levels(float *levels, size_t count, const wb_scaling *scaling) {
    scale_groups(NULL, NULL, count, *scaling, levels);
}

INLINE floats of_groups(wb_per_group numbers, size_t group_count, words groups) {
    return numbers.stride ? gather(numbers.values, group_count, groups) : splat(*numbers.values);
}

KERNEL void scale_scattered(const uint8_t *codes, const uint32_t *groups, size_t count,
                            const wb_scaling *scaling, size_t group_count, float *out) {
    wb_per_group zeros = scaling->zeros, scales = scaling->scales;
    size_t i = 0;
    for (; i + LANES <= count; i += LANES) {
        words group;
        memcpy(&group, groups + i, sizeof group);
        floats level = to_floats(load_codes(codes + i)) - of_groups(zeros, group_count, group);
        floats value = level * of_groups(scales, group_count, group);
        memcpy(out + i, &value, sizeof value);
    }
    for (; i < count; i++)
        out[i] = ((float)codes[i] - wb_of_group(zeros, groups[i])) * wb_of_group(scales, groups[i]);
}

#define CODE_KERNELS \
    { spread, take_nibbles, transpose, scale_codes, scale_levels, scale_scattered }

#endif
