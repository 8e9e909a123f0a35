#include "codec/measure_kernels.h"

#include "codec/scalar/lanes.h"

/* Of widened floats, whose product is exact, so that a tier may fuse the two steps. */
INLINE doubles add_product(doubles sum, doubles a, doubles b) {
    return a * b + sum;
}

#include "codec/lanes/measure.h"

const wb_measure_kernels wb_measures_scalar = MEASURE_KERNELS;
