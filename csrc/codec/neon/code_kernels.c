#include "codec/codes.h"

#ifdef __aarch64__
#include "codec/neon/lanes.h"

typedef uint8x16x4_t level_table;

INLINE words load_codes(const uint8_t *from) {
    return (words)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(wb_load_u32(from)))));
}

INLINE level_table load_levels(const float levels[16]) {
    return vld1q_u8_x4((const uint8_t *)levels);
}

/* Each lane looks up the four bytes of its float. */
INLINE floats pick_level(level_table table, words code) {
    return (floats)vqtbl4q_u8(table, (uint8x16_t)((code & 15) * 0x04040404 + 0x03020100));
}

INLINE floats gather(const float *table, size_t count, words index) {
    (void)count;
    return (floats){table[index[0]], table[index[1]], table[index[2]], table[index[3]]};
}

#include "codec/lanes/codes.h"

const wb_code_kernels wb_codes_neon = CODE_KERNELS;
#endif
