/* The decoding kernels of one tier. Portable C fills every slot, then each tier up to the chosen
 * one overwrites those that it improves, so an incomplete tier is still correct.
 *
 * A kernel takes any count, zero included, reads its input from any address, and touches nothing
 * outside its input and output. It gives the scalar kernel's bits, except that where arithmetic
 * makes a NaN, any NaN will do. */
#ifndef WB_CODEC_DECODERS_H
#define WB_CODEC_DECODERS_H

#include "codec/encoding.h"

/* `count` is in blocks, which for a dense type are elements. */
typedef void wb_decode_fn(const uint8_t *restrict in, size_t count, float *restrict out);
/* `out` receives `count` 16-bit values, at any address. */
typedef void wb_narrow_fn(const float *restrict in, size_t count, uint8_t *restrict out);
typedef void wb_scaled_fn(const uint8_t *restrict codes, const uint8_t *restrict scales,
                          size_t group_size, size_t groups, float *restrict out);
typedef void wb_trits_fn(const uint8_t *restrict in, size_t byte_count, float scale,
                         float *restrict out);

enum { WB_CACHE_LINE = 64 };

typedef struct wb_decoders {
    wb_decode_fn *to_f32[WB_ENCODING_COUNT]; /* NULL for what wb_decode does not take */
    wb_narrow_fn *to_f16, *to_bf16;
    wb_scaled_fn *dq4, *dq8, *dqt;
    wb_trits_fn *trits;
    /* Copies whole cache lines to an aligned `out`, past the caches; NULL if the tier cannot.
     * Other threads see them once `stream_end` has run. */
    void (*stream)(const uint8_t *restrict in, size_t lines, uint8_t *restrict out);
    void (*stream_end)(void);
} wb_decoders;

/* One for each file of kernels. */
void wb_scalar_dense_decoders(wb_decoders *table);
void wb_scalar_legacy_decoders(wb_decoders *table);
void wb_scalar_k_decoders(wb_decoders *table);
void wb_scalar_grid_decoders(wb_decoders *table);
void wb_scalar_lookup_decoders(wb_decoders *table);
void wb_scalar_ternary_decoders(wb_decoders *table);
void wb_scalar_scaled_decoders(wb_decoders *table);

void wb_avx2_dense_decoders(wb_decoders *table);
void wb_avx2_legacy_decoders(wb_decoders *table);
void wb_avx2_k_decoders(wb_decoders *table);
void wb_avx2_grid_decoders(wb_decoders *table);
void wb_avx2_lookup_decoders(wb_decoders *table);
void wb_avx2_ternary_decoders(wb_decoders *table);
void wb_avx2_scaled_decoders(wb_decoders *table);

#endif
