#include "codec/measure_kernels.h"

#ifdef __aarch64__
#include "codec/neon/lanes.h"

INLINE doubles add_product(doubles sum, doubles a, doubles b) {
    return (doubles)vfmaq_f64((float64x2_t)sum, (float64x2_t)a, (float64x2_t)b);
}

#include "codec/lanes/measure.h"

const wb_measure_kernels wb_measures_neon = MEASURE_KERNELS;
#endif
