#include "codec/combine.h"

#ifdef __x86_64__
#include "codec/avx2/lanes.h"

#include "codec/lanes/combine.h"

const wb_combine_kernels wb_combine_avx2 = COMBINE_KERNELS;
#endif
