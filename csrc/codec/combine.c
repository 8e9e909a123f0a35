#include "codec/combine.h"

#include "base/cpu.h"

const wb_combine_kernels *wb_combiner(void) {
    return WB_OF_TIER(wb_combine);
}
