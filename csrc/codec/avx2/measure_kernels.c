#include "codec/measure_kernels.h"

#ifdef __x86_64__
#include "codec/avx2/lanes.h"

#include "codec/lanes/measure.h"

const wb_measure_kernels wb_measures_avx2 = MEASURE_KERNELS;
#endif
