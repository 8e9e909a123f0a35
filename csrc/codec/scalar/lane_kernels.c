#include "codec/lane_kernels.h"

#include "codec/scalar/lanes.h"

#include "codec/lanes/kernels.h"

const wb_lane_kernels wb_lanes_scalar = LANE_KERNELS;
