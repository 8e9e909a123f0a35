/* Which instructions this process may use. */
#ifndef WB_BASE_CPU_H
#define WB_BASE_CPU_H

#include "weightbox.h"

typedef enum wb_tier {
    WB_TIER_SCALAR,
    WB_TIER_AVX2,   /* with FMA, F16C, BMI2, SSE4.2 and PCLMULQDQ */
    WB_TIER_AVX512, /* F, BW, DQ and VL */
    WB_TIER_NEON,
    WB_TIER_COUNT
} wb_tier;

/* Instructions that come apart from the tiers. The scalar tier has none of them. */
enum { WB_CPU_SHA256 = 1, WB_CPU_VPCLMUL = 2, WB_CPU_ARM_CRC = 4, WB_CPU_BF16 = 8 };

#define WB_TARGET_AVX2 __attribute__((target("avx2,fma,f16c,bmi,bmi2,popcnt,sse4.2,pclmul")))
#define WB_TARGET_AVX512                                                               \
    __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma,f16c,bmi,bmi2," \
                          "popcnt,sse4.2,pclmul")))

/* The current tier's table of kernels: name_scalar, name_avx2, name_avx512 or name_neon. */
#if defined(__x86_64__)
#define WB_OF_TIER(name)                              \
    (wb_cpu_tier() == WB_TIER_AVX512 ? &name##_avx512 \
     : wb_cpu_tier() == WB_TIER_AVX2 ? &name##_avx2   \
                                     : &name##_scalar)
#elif defined(__aarch64__)
#define WB_OF_TIER(name) (wb_cpu_tier() == WB_TIER_NEON ? &name##_neon : &name##_scalar)
#else
#define WB_OF_TIER(name) (&name##_scalar)
#endif

wb_tier wb_cpu_tier(void);
bool wb_cpu_has(unsigned feature);
bool wb_cpu_supports(wb_tier tier);
const char *wb_tier_name(wb_tier tier);
/* Lets one test binary walk every tier that the processor supports. */
void wb_cpu_use(wb_tier tier);

#endif
