#include "codec/combine.h"

#ifdef __x86_64__
#include "codec/avx512/lanes.h"

#define HAS_LIST_NONZERO
INLINE size_t list_nonzero(words value, uint32_t *out) {
    flags set = _mm512_test_epi32_mask((__m512i)value, (__m512i)value);
    _mm512_storeu_si512(out, _mm512_maskz_compress_epi32(set, (__m512i)value));
    return (size_t)__builtin_popcount(set);
}

#include "codec/lanes/combine.h"

const wb_combine_kernels wb_combine_avx512 = COMBINE_KERNELS;
#endif
