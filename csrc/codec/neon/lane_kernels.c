#include "codec/lane_kernels.h"

#ifdef __aarch64__
#include "codec/neon/lanes.h"

#include "codec/lanes/kernels.h"

const wb_lane_kernels wb_lanes_neon = LANE_KERNELS;
#endif
