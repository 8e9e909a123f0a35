#include "codec/combine.h"

#include "base/cpu.h"

const wb_combine_kernels *wb_combiner(void) {
    static const wb_combine_kernels *const tiers[WB_TIER_COUNT] = {
        [WB_TIER_SCALAR] = &wb_combine_scalar,
#if defined(__x86_64__)
        [WB_TIER_AVX2] = &wb_combine_avx2,
        [WB_TIER_AVX512] = &wb_combine_avx512,
#elif defined(__aarch64__)
        [WB_TIER_NEON] = &wb_combine_neon,
#endif
    };
    return tiers[wb_cpu_tier()];
}
