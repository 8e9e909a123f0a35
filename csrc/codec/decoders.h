/* The decoding kernels of one tier. Portable C fills every slot, then each tier up to the chosen
 * one overwrites those that it improves, so an incomplete tier is still correct.
 *
 * A kernel takes any count, zero included, reads its input from any address, and touches nothing
 * outside its input and output. It gives the scalar kernel's bits, except that where arithmetic
 * makes a NaN, any NaN will do. */
#ifndef WB_CODEC_DECODERS_H
#define WB_CODEC_DECODERS_H

#include "codec/decode.h"

/* `count` is in blocks, which for a dense type are elements. */
typedef void wb_decode_fn(const uint8_t *restrict in, size_t count, float *restrict out);
/* `out` receives `count` 16-bit values, at any address. */
typedef void wb_narrow_fn(const float *restrict in, size_t count, uint8_t *restrict out);
/* Decodes and narrows at once. If `streamed`, it writes past the caches, and `out` must be aligned
 * to 16 bytes. */
typedef void wb_decode_16_fn(const uint8_t *restrict in, size_t count, bool streamed,
                             uint8_t *restrict out);
/* Likewise, for wb_narrow_groups. */
typedef void wb_groups_16_fn(wb_groups groups, bool streamed, uint8_t *restrict out);
/* For wb_decode_scaled and wb_decode_trits. */
typedef void wb_scaled_fn(const uint8_t *restrict codes, const uint8_t *restrict scales,
                          size_t group_size, size_t groups, float *restrict out);
typedef void wb_trits_fn(const uint8_t *restrict in, size_t byte_count, float scale,
                         float *restrict out);

enum { WB_CACHE_LINE = 64 };

typedef struct wb_decoders {
    wb_decode_fn *to_f32[WB_ENCODING_COUNT]; /* NULL for what wb_decode does not take */
    wb_narrow_fn *to_f16, *to_bf16;
    /* Where these are NULL, values are decoded to a tile of f32, which is then narrowed. */
    wb_decode_16_fn *straight_to_f16[WB_ENCODING_COUNT], *straight_to_bf16[WB_ENCODING_COUNT];
    wb_groups_16_fn *groups_to_f16[WB_ENCODING_COUNT], *groups_to_bf16[WB_ENCODING_COUNT];
    wb_scaled_fn *dq4, *dq8, *dqt;
    wb_trits_fn *trits;
    /* Copies whole cache lines to an aligned `out`, past the caches; NULL if the tier cannot.
     * Other threads see them once `stream_end` has run. */
    void (*stream)(const uint8_t *restrict in, size_t lines, uint8_t *restrict out);
    void (*stream_end)(void);
} wb_decoders;

/* Every tier has the same files, each with a function that puts its kernels in the table. */
/* clang-format off */
#define WB_DECODER_FILES(each, tier) \
    each(wb_##tier##_dense_decoders) \
    each(wb_##tier##_legacy_decoders) \
    each(wb_##tier##_k_decoders) \
    each(wb_##tier##_grid_decoders) \
    each(wb_##tier##_lookup_decoders) \
    each(wb_##tier##_ternary_decoders) \
    each(wb_##tier##_scaled_decoders)
/* clang-format on */

#define WB_DECLARE_FILLER(name) void name(wb_decoders *table);
WB_DECODER_FILES(WB_DECLARE_FILLER, scalar)
WB_DECODER_FILES(WB_DECLARE_FILLER, avx2)
WB_DECODER_FILES(WB_DECLARE_FILLER, avx512)
WB_DECODER_FILES(WB_DECLARE_FILLER, neon)

#endif
