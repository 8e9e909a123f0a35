#include "codec/measure_kernels.h"

#ifdef __x86_64__
#include "codec/avx2/lanes.h"

INLINE doubles add_product(doubles sum, doubles a, doubles b) {
    return _mm256_fmadd_pd(a, b, sum);
}

#include "codec/lanes/measure.h"

const wb_measure_kernels wb_measures_avx2 = MEASURE_KERNELS;
#endif
