#include "codec/rounding.h"

#include "base/bytes.h"
#include "codec/half.h"
#include "codec/lane_kernels.h"

enum { MOST_SUMMED = 4096 }; /* in f32, before the sums go on in f64 */

static const wb_float_grid grids[WB_ENCODING_COUNT] = {
    [WB_F16] = {10, 0x1p-14f, WB_F16_MAX},
    [WB_BF16] = {7, 0x1p-126f, 0x1.fep127f},
    [WB_FP8_E4M3] = {3, 0x1p-6f, 448},
    [WB_FP8_E5M2] = {2, 0x1p-14f, 57344},
};

bool wb_rounds_stochastically(const wb_encoding *to) {
    return grids[to->id].fraction_bits != 0;
}

/* Each run of 2^32 positions has its own keys, by SplitMix64's mixing. */
wb_draws wb_draws_from(uint64_t seed, uint64_t position) {
    uint64_t mixed = seed + ((position >> 32) + 1) * 0x9E3779B97F4A7C15u;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9u;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBu;
    mixed ^= mixed >> 31;
    return (wb_draws){(uint32_t)(mixed + position), (uint32_t)(mixed >> 32)};
}

void wb_round_stochastically(const wb_encoding *to, const float *values, size_t count,
                             uint64_t seed, uint64_t first, float *out) {
    for (size_t done = 0, length; done < count; done += length) {
        uint64_t position = first + done;
        length = wb_min(count - done, ((uint64_t)1 << 32) - (uint32_t)position);
        wb_lanes()->round_at_random(values + done, length, grids[to->id],
                                    wb_draws_from(seed, position), out + done);
    }
}

void wb_add_update_sums(const float *before, const float *after, const float *stored, size_t count,
                        wb_update_sums *sums) {
    for (size_t at = 0; at < count; at += MOST_SUMMED) {
        size_t length = wb_min(MOST_SUMMED, count - at);
        wb_update_sums part = wb_lanes()->sum_update(before + at, after + at, stored + at, length);
        sums->whole += part.whole;
        sums->kept += part.kept;
        sums->kept_in_f16 += part.kept_in_f16;
    }
}
