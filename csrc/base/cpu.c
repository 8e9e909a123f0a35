#include "base/cpu.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/text.h"

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

typedef struct processor {
    wb_tier best;
    unsigned features;
} processor;

#if defined(__x86_64__)
static bool all_of(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

static processor detect(void) {
    processor found = {WB_TIER_SCALAR, 0};
    unsigned a, b, c, d, saved_registers;
    if (!__get_cpuid(1, &a, &b, &c, &d) || !all_of(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C |
                                                          bit_SSE4_2 | bit_PCLMUL | bit_POPCNT))
        return found;
    /* The system must save the wide registers too. */
    __asm__("xgetbv" : "=a"(saved_registers), "=d"(d) : "c"(0));
    if (!all_of(saved_registers, 0x06) || !__get_cpuid_count(7, 0, &a, &b, &c, &d) ||
        !all_of(b, bit_AVX2 | bit_BMI | bit_BMI2))
        return found;
    bool wide = all_of(saved_registers, 0xE0) &&
                all_of(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL);
    found.best = wide ? WB_TIER_AVX512 : WB_TIER_AVX2;
    found.features = (b & bit_SHA ? WB_CPU_SHA256 : 0) | (c & bit_VPCLMULQDQ ? WB_CPU_VPCLMUL : 0);
    if (wide && a >= 1 && __get_cpuid_count(7, 1, &a, &b, &c, &d) && a & bit_AVX512BF16)
        found.features |= WB_CPU_BF16;
    return found;
}
#elif defined(__aarch64__)
static processor detect(void) {
    processor found = {WB_TIER_NEON, 0};
#if defined(__APPLE__)
    found.features = WB_CPU_SHA256 | WB_CPU_ARM_CRC; /* every Mac with an Arm processor has both */
#else
    unsigned long bits = getauxval(AT_HWCAP);
    found.features =
        (bits & HWCAP_SHA2 ? WB_CPU_SHA256 : 0) | (bits & HWCAP_CRC32 ? WB_CPU_ARM_CRC : 0);
#endif
    return found;
}
#else
static processor detect(void) {
    return (processor){WB_TIER_SCALAR, 0};
}
#endif

/* Racing first calls store the same values, so no lock is needed, and none to inherit by fork. */
static atomic_int current_tier = -1;
static atomic_uint detected_features;

const char *wb_tier_name(wb_tier tier) {
    static const char *const names[WB_TIER_COUNT] = {"scalar", "avx2", "avx512", "neon"};
    return names[tier];
}

bool wb_cpu_supports(wb_tier tier) {
    wb_tier best = detect().best;
    return tier == WB_TIER_SCALAR || tier == best ||
           (tier == WB_TIER_AVX2 && best == WB_TIER_AVX512);
}

/* The tier that WEIGHTBOX_ISA names: WB_TIER_COUNT if unset, -1 if unknown. */
static int requested_tier(void) {
    wb_str name = wb_cstr(getenv("WEIGHTBOX_ISA"));
    for (int tier = 0; tier < WB_TIER_COUNT; tier++)
        if (wb_str_is_caseless(name, wb_tier_name((wb_tier)tier)))
            return tier;
    return name.size ? -1 : WB_TIER_COUNT;
}

wb_status wb_isa_check(wb_error *err) {
    if (requested_tier() >= 0)
        return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT, "WEIGHTBOX_ISA must be scalar, avx2, avx512 or neon");
}

void wb_cpu_use(wb_tier tier) {
    atomic_store(&detected_features, detect().features);
    atomic_store(&current_tier, (int)tier);
}

wb_tier wb_cpu_tier(void) {
    if (atomic_load(&current_tier) < 0) {
        int cap = requested_tier();
        wb_tier capped = cap < 0 ? WB_TIER_SCALAR : (wb_tier)cap;
        wb_cpu_use(wb_cpu_supports(capped) ? capped : detect().best);
    }
    return (wb_tier)atomic_load(&current_tier);
}

bool wb_cpu_has(unsigned feature) {
    return wb_cpu_tier() != WB_TIER_SCALAR && (atomic_load(&detected_features) & feature);
}

const char *wb_isa(void) {
    return wb_tier_name(wb_cpu_tier());
}
