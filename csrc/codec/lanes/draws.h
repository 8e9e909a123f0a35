/* Random bits that depend only on a key and a position. */
#ifndef WB_CODEC_LANES_DRAWS_H
#define WB_CODEC_LANES_DRAWS_H

#include "codec/lanes/common.h"
#include "codec/rounding.h"

/* Those of the first vector. Each further vector adds LANES. */
INLINE words first_counters(wb_draws draws) {
    static const uint32_t lane_numbers[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return bits_of(load(lane_numbers)) + draws.start;
}

/* `count` random bits for each counter. */
INLINE words draw_bits(words counters, wb_draws draws, unsigned count) {
    words mixed = (counters ^ counters >> 16) * 0x21F0AAADu;
    mixed = (mixed ^ mixed >> 15 ^ draws.key) * 0x735A2D97u;
    return mixed >> (32 - count);
}

#endif
