#include "codec/measure_kernels.h"

#ifdef __aarch64__
#include "codec/neon/lanes.h"

#include "codec/lanes/measure.h"

const wb_measure_kernels wb_measures_neon = MEASURE_KERNELS;
#endif
