#include "codec/lane_kernels.h"

#ifdef __x86_64__
#include "codec/avx512/lanes.h"

#include "codec/lanes/kernels.h"

const wb_lane_kernels wb_lanes_avx512 = LANE_KERNELS;
#endif
