/* The kernels that encode and merge, and the initialiser of a tier's table. */
#ifndef WB_CODEC_LANES_KERNELS_H
#define WB_CODEC_LANES_KERNELS_H

#include "codec/lanes/encode.h"
#include "codec/lanes/low_rank.h"
#include "codec/lanes/rounding.h"
#include "codec/lanes/search.h"

#define LANE_KERNELS \
    { encode, encode_span, low_rank_add, round_at_random, sum_update }

#endif
