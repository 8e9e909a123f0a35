#include "codec/scalar/lanes.h"

#include "codec/lanes/combine.h"

const wb_combine_kernels wb_combine_scalar = COMBINE_KERNELS;
