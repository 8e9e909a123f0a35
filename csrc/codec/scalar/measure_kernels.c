#include "codec/measure_kernels.h"

#include "codec/scalar/lanes.h"

#include "codec/lanes/measure.h"

const wb_measure_kernels wb_measures_scalar = MEASURE_KERNELS;
