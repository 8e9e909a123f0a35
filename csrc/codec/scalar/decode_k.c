/* K-quants: 256 values in groups of 16 or 32, each group with a small whole multiple of the
 * block's f16 scale.
 *
 * Codes are stored in planes. A plane of n-bit fields is cut into runs of 32 bytes: the lowest
 * field of each byte in a run serves 32 consecutive values, the next field the next 32, and so on
 * until the bytes are used up and the next run begins. */
#include "codec/decoders.h"
#include "codec/levels.h"

typedef struct plane {
    const uint8_t *bytes;
    int shift, mask;
} plane;

/* The fields of values `first` and up, as far as the next multiple of 32. */
static inline plane plane_at(const uint8_t *start, int bits, int first) {
    int per_byte = 8 / bits, row = first / 32, offset = row / per_byte * 32 + first % 32;
    return (plane){start + offset, row % per_byte * bits, (1 << bits) - 1};
}

static inline int field(plane from, int i) {
    return from.bytes[i] >> from.shift & from.mask;
}

/* 84 bytes: a byte for each group of 16, with its scale in the low nibble and its minimum in the
 * high one; a 2-bit plane; f16 d; f16 dmin. A value is d * scale * code - dmin * minimum. */
static void decode_q2_k(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 84) {
        float d = wb_load_f16(in + 80), dmin = wb_load_f16(in + 82);
        for (int group = 0; group < 16; group++, out += 16) {
            float scale = d * (float)(in[group] & 15), minimum = dmin * (float)(in[group] >> 4);
            plane codes = plane_at(in + 16, 2, 16 * group);
            for (int i = 0; i < 16; i++)
                out[i] = scale * (float)field(codes, i) - minimum;
        }
    }
}

/* 110 bytes: a 1-bit plane of top bits; a 2-bit plane of low bits; sixteen 6-bit scales; f16 d.
 * Eight bytes hold the scales' low nibbles, 0-7 below 8-15; four more hold their top two bits,
 * 0-3 lowest. A value is d * (scale - 32) * (code - 4). */
static void decode_q3_k(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 110) {
        float d = wb_load_f16(in + 108);
        for (int group = 0; group < 16; group++, out += 16) {
            int low_bits = in[96 + group % 8] >> group / 8 * 4 & 15;
            int top_bits = in[104 + group % 4] >> group / 4 * 2 & 3;
            float scale = d * (float)((low_bits | top_bits << 4) - 32);
            plane top = plane_at(in, 1, 16 * group), low = plane_at(in + 32, 2, 16 * group);
            for (int i = 0; i < 16; i++)
                out[i] = scale * (float)((field(low, i) | field(top, i) << 2) - 4);
        }
    }
}

/* A q4_k or q5_k block begins with f16 d, f16 dmin, and twelve bytes that give each group of 32 a
 * scale and a minimum (see wb_k_scales). A value is d * scale * code - dmin * minimum. */
static inline void put_groups_of_32(const uint8_t *in, const uint8_t *nibbles,
                                    const uint8_t *fifth_bits, float *out) {
    float d = wb_load_f16(in), dmin = wb_load_f16(in + 2);
    wb_k_scales six_bit = wb_unpack_k_scales(in + 4);
    for (int group = 0; group < 8; group++, out += 32) {
        float scale = d * (float)(uint8_t)(six_bit.scales >> 8 * group);
        float minimum = dmin * (float)(uint8_t)(six_bit.minimums >> 8 * group);
        plane low = plane_at(nibbles, 4, 32 * group);
        for (int i = 0; i < 32; i++) {
            int top = fifth_bits ? fifth_bits[i] >> group & 1 : 0;
            out[i] = scale * (float)(field(low, i) | top << 4) - minimum;
        }
    }
}

/* 144 bytes: the scales, then a 4-bit plane. */
static void decode_q4_k(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 144, out += 256)
        put_groups_of_32(in, in + 16, NULL, out);
}

/* 176 bytes: the scales, a 1-bit plane of top bits, then a 4-bit plane. */
static void decode_q5_k(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 176, out += 256)
        put_groups_of_32(in, in + 48, in + 16, out);
}

/* P64's form of q4_k, in 160 bytes: the 4-bit plane, then the groups' scales and their minimums,
 * each multiplied out as eight f16. A value is scale * code - minimum. */
static void decode_q4_k_soa(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 160) {
        for (size_t group = 0; group < 8; group++, out += 32) {
            float scale = wb_load_f16(in + 128 + 2 * group);
            float minimum = wb_load_f16(in + 144 + 2 * group);
            plane codes = plane_at(in, 4, 32 * (int)group);
            for (int i = 0; i < 32; i++)
                out[i] = scale * (float)field(codes, i) - minimum;
        }
    }
}

/* 210 bytes: 128 of low nibbles; a 2-bit plane of top bits; a signed byte of scale for each group
 * of 16; f16 d. The nibbles are a plane with runs of 64 bytes. A value is d * scale * (code - 32).
 */
static void decode_q6_k(const uint8_t *restrict in, size_t count, float *restrict out) {
    for (; count--; in += 210) {
        float d = wb_load_f16(in + 208);
        for (int group = 0; group < 16; group++, out += 16) {
            float scale = d * (float)(int8_t)in[192 + group];
            int offset = group / 8 * 64 + group % 4 * 16;
            plane low = {in + offset, group & 4, 15}, top = plane_at(in + 128, 2, 16 * group);
            for (int i = 0; i < 16; i++)
                out[i] = scale * (float)((field(low, i) | field(top, i) << 4) - 32);
        }
    }
}

void wb_scalar_k_decoders(wb_decoders *table) {
    table->to_f32[WB_Q2_K] = decode_q2_k;
    table->to_f32[WB_Q3_K] = decode_q3_k;
    table->to_f32[WB_Q4_K] = decode_q4_k;
    table->to_f32[WB_Q5_K] = decode_q5_k;
    table->to_f32[WB_Q6_K] = decode_q6_k;
    table->to_f32[WB_Q4_K_SOA] = decode_q4_k_soa;
}
