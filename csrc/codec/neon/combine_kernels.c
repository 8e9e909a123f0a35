#include "codec/combine.h"

#ifdef __aarch64__
#include "codec/neon/lanes.h"

#include "codec/lanes/combine.h"

const wb_combine_kernels wb_combine_neon = COMBINE_KERNELS;
#endif
