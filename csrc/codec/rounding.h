/* Stochastic rounding, and the sums that say how much of an update a rounding has kept. Every tier
 * gives the same bits. */
#ifndef WB_CODEC_ROUNDING_H
#define WB_CODEC_ROUNDING_H

#include "codec/encoding.h"

/* Whether it is a float type narrower than f32 that can be encoded. */
bool wb_rounds_stochastically(const wb_encoding *to);

/* Moves each value to one of its two neighbours in `to`, the nearer one the more likely, so that
 * the expected result is the value. The draw depends only on the seed and the position, which is
 * `first` for the first value. The results are still f32, and those beyond the range are as given.
 */
void wb_round_stochastically(const wb_encoding *to, const float *values, size_t count,
                             uint64_t seed, uint64_t first, float *out);

/* Sums of products with the update, which is `after` less `before`. */
typedef struct wb_update_sums {
    double whole;       /* of the update itself */
    double kept;        /* of the stored values less `before` */
    double kept_in_f16; /* likewise, had the values been rounded to the nearest f16 */
} wb_update_sums;

void wb_add_update_sums(const float *before, const float *after, const float *stored, size_t count,
                        wb_update_sums *sums);

/* ---- For the kernels ------------------------------------------------------------------------ */

typedef struct wb_float_grid {
    unsigned fraction_bits;
    float smallest_normal, largest;
} wb_float_grid;

/* The draw for value i is a hash of `start + i` under `key`. */
typedef struct wb_draws {
    uint32_t start, key;
} wb_draws;

/* The draws from `position` up to the next multiple of 2^32. */
wb_draws wb_draws_from(uint64_t seed, uint64_t position);

#endif
