/* The same as emit.h, for the types that keep their scales apart from their codes. */
#ifndef WB_CODEC_AVX512_EMIT_GROUPS_H
#define WB_CODEC_AVX512_EMIT_GROUPS_H

#include "codec/avx512/emit.h"
#include "codec/steps.h"

/* Emits the values of `bytes` bytes of codes, which are `values` in number. */
typedef struct scaled_step {
    void (*emit)(sink *out, const uint8_t *in, float scale);
    size_t bytes, values;
} scaled_step;

/* The default group size has a loop of its own, which unrolls. */
INLINE void emit_groups(sink out, scaled_step step, wb_groups groups) {
    size_t steps = groups.size / step.values;
    for (; steps == 2 && groups.count; groups.count--, groups.scales += 4) {
        float scale = wb_load_f32(groups.scales);
        for (size_t i = 0; i < 2; i++, groups.codes += step.bytes)
            step.emit(&out, groups.codes, scale);
    }
    for (; groups.count--; groups.scales += 4) {
        float scale = wb_load_f32(groups.scales);
        for (size_t i = 0; i < steps; i++, groups.codes += step.bytes)
            step.emit(&out, groups.codes, scale);
    }
}

#define GROUPS_16(name, bytes, values, suffix, as)                                            \
    WHOLE_KERNEL name##_to_##suffix(wb_groups groups, bool streamed, uint8_t *restrict out) { \
        const scaled_step step = {emit_##name, bytes, values};                                \
        if (streamed) {                                                                       \
            emit_groups((sink){out, as, true, true}, step, groups);                           \
            _mm_sfence();                                                                     \
        } else {                                                                              \
            emit_groups((sink){out, as, false, true}, step, groups);                          \
        }                                                                                     \
    }

/* Begins a function that emits one step, and makes of it the step from_name for f32, and a kernel
 * for each 16-bit type. */
#define SCALED_DECODER(name, bytes, values)                             \
    INLINE void emit_##name(sink *out, const uint8_t *in, float scale); \
    INLINE WB_STEP(from_##name) {                                       \
        emit_##name(&(sink){out, WB_F32, false, false}, in, scale);     \
    }                                                                   \
    GROUPS_16(name, bytes, values, f16, WB_F16)                         \
    GROUPS_16(name, bytes, values, bf16, WB_BF16)                       \
    INLINE void emit_##name(sink *out, const uint8_t *in, float scale)

#define OFFER_GROUPS(table, id, name)            \
    ((table)->groups_to_f16[id] = name##_to_f16, \
     (table)->groups_to_bf16[id] = wb_cpu_has(WB_CPU_BF16) ? name##_to_bf16 : NULL)

#endif
