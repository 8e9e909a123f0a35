#include "codec/lane_kernels.h"

#ifdef __x86_64__
#include "codec/avx2/lanes.h"

#include "codec/lanes/kernels.h"

const wb_lane_kernels wb_lanes_avx2 = LANE_KERNELS;
#endif
