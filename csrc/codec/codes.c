/* The choice of a tier's kernels, and the writing of blocks, which works on eight codes in each
 * 64-bit number and so needs no tiers. The scalar decoders describe the blocks' layouts. */
#include "codec/codes.h"

#include "codec/half.h"

#define EACH_BYTE UINT64_C(0x0101010101010101)

const wb_code_kernels *wb_codes(void) {
    return WB_OF_TIER(wb_codes);
}

/* `shift` is added to eight codes at once. No sum leaves its byte, so nothing carries. */
static inline void put_nibbles(const uint8_t *codes, uint64_t shift, size_t size, uint8_t *out) {
    for (size_t i = 0; i < size; i += 8) {
        uint64_t low = (wb_load_u64(codes + i) + shift) & 15 * EACH_BYTE;
        uint64_t high = (wb_load_u64(codes + size + i) + shift) & 15 * EACH_BYTE;
        wb_store_u64(out + i, low | high << 4);
    }
}

/* The product collects one bit of each byte in its top byte. */
static inline void put_fifth_bits(const uint8_t *codes, uint64_t shift, uint8_t *out) {
    for (size_t i = 0; i < 4; i++) {
        uint64_t fifths = (wb_load_u64(codes + 8 * i) + shift) >> 4 & EACH_BYTE;
        out[i] = (uint8_t)(fifths * UINT64_C(0x0102040810204080) >> 56);
    }
}

/* How a block of evenly spaced levels is made up. */
typedef struct even_block {
    unsigned bits;
    bool has_bias;
} even_block;

static inline void put_even_blocks(even_block kind, const uint8_t *restrict codes, size_t count,
                                   wb_scaling scaling, uint8_t *restrict out) {
    int centre = kind.has_bias ? 0 : kind.bits == 8 ? 0 : 1 << (kind.bits - 1);
    for (size_t i = 0, group = 0; i < count; group++) {
        uint16_t scale = wb_f32_to_f16(wb_of_group(scaling.scales, group));
        uint16_t bias = kind.has_bias ? wb_f32_to_f16(wb_of_group(scaling.biases, group)) : 0;
        int shift = centre - (int)wb_of_group(scaling.zeros, group);
        for (size_t end = wb_min(count, i + scaling.group_size); i < end; i += 32) {
            wb_store_u16(out, scale);
            out += 2;
            if (kind.has_bias) {
                wb_store_u16(out, bias);
                out += 2;
            }
            if (kind.bits == 8) {
                for (size_t j = 0; j < 32; j++)
                    *out++ = (uint8_t)(codes[i + j] + shift);
                continue;
            }
            if (kind.bits == 5) {
                put_fifth_bits(codes + i, (uint64_t)shift * EACH_BYTE, out);
                out += 4;
            }
            put_nibbles(codes + i, (uint64_t)shift * EACH_BYTE, 16, out);
            out += 16;
        }
    }
}

/* A power of two's exponent field is its E8M0 code. */
static void put_mxfp4(const uint8_t *restrict codes, size_t count, wb_per_group scales,
                      uint8_t *restrict out) {
    for (size_t block = 0; block < count / 32; block++, codes += 32, out += 17) {
        out[0] = (uint8_t)(wb_f32_bits(wb_of_group(scales, block)) >> 23);
        put_nibbles(codes, 0, 16, out + 1);
    }
}

/* An E4M3 number over 256 has the same fields as an f16. */
static void put_nvfp4(const uint8_t *restrict codes, size_t count, wb_per_group scales,
                      uint8_t *restrict out) {
    for (size_t group = 0; group < count / 16; group++, codes += 16) {
        uint8_t *block = out + group / 4 * 36;
        block[group % 4] = (uint8_t)(wb_f32_to_f16(wb_of_group(scales, group) / 256) >> 7 & 0x7F);
        put_nibbles(codes, 0, 8, block + 4 + group % 4 * 8);
    }
}

void wb_codes_to_blocks(const wb_encoding *to, const uint8_t *codes, size_t count,
                        const wb_scaling *scaling, uint8_t *out) {
    switch (to->id) {
    case WB_Q4_0:
        put_even_blocks((even_block){4, false}, codes, count, *scaling, out);
        break;
    case WB_Q4_1:
        put_even_blocks((even_block){4, true}, codes, count, *scaling, out);
        break;
    case WB_Q5_0:
        put_even_blocks((even_block){5, false}, codes, count, *scaling, out);
        break;
    case WB_Q5_1:
        put_even_blocks((even_block){5, true}, codes, count, *scaling, out);
        break;
    case WB_Q8_0:
        put_even_blocks((even_block){8, false}, codes, count, *scaling, out);
        break;
    case WB_MXFP4:
        put_mxfp4(codes, count, scaling->scales, out);
        break;
    default:
        put_nvfp4(codes, count, scaling->scales, out);
    }
}
