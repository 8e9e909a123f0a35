/* HK's dq types: consecutive codes fill each byte from its lowest bits, and a separate stream has
 * an f32 scale for each group. A group is a whole number of bytes. */
#include "codec/decoders.h"
#include "codec/levels.h"

static inline void put_levels(const uint8_t *codes, unsigned bits, const float *levels,
                              const uint8_t *scales, size_t group_size, size_t groups, float *out) {
    for (; groups--; scales += 4) {
        float scale = wb_load_f32(scales);
        for (size_t bytes = group_size * bits / 8; bytes--; codes++)
            for (unsigned shift = 0; shift < 8; shift += bits)
                *out++ = scale * levels[*codes >> shift & ((1u << bits) - 1)];
    }
}

/* Four bits pick a NormalFloat4 level. */
static void decode_dq4(const uint8_t *restrict codes, const uint8_t *restrict scales,
                       size_t group_size, size_t groups, float *restrict out) {
    put_levels(codes, 4, wb_nf4_levels, scales, group_size, groups, out);
}

/* A signed byte is the level. */
static void decode_dq8(const uint8_t *restrict codes, const uint8_t *restrict scales,
                       size_t group_size, size_t groups, float *restrict out) {
    for (; groups--; scales += 4) {
        float scale = wb_load_f32(scales);
        for (size_t i = 0; i < group_size; i++)
            *out++ = scale * (float)(int8_t)*codes++;
    }
}

/* Two bits are 0, 1 or -1. Some of HK's writers store -1 as code 2 and others as code 3. */
static void decode_dqt(const uint8_t *restrict codes, const uint8_t *restrict scales,
                       size_t group_size, size_t groups, float *restrict out) {
    static const float levels[4] = {0.0f, 1.0f, -1.0f, -1.0f};
    put_levels(codes, 2, levels, scales, group_size, groups, out);
}

void wb_scalar_scaled_decoders(wb_decoders *table) {
    table->dq4 = decode_dq4;
    table->dq8 = decode_dq8;
    table->dqt = decode_dqt;
}
