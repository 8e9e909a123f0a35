#include "codec/codes.h"
#include "codec/scalar/lanes.h"

typedef const float *level_table;

INLINE words load_codes(const uint8_t *from) {
    return *from;
}

INLINE level_table load_levels(const float levels[16]) {
    return levels;
}

INLINE floats pick_level(level_table table, words code) {
    return table[code & 15];
}

/* Every index is below `count`. */
INLINE floats gather(const float *table, size_t count, words index) {
    (void)count;
    return table[index];
}

#include "codec/lanes/codes.h"

const wb_code_kernels wb_codes_scalar = CODE_KERNELS;
