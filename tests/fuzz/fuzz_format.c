/* Compiled once for each container, which FORMAT names. */
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    explore_file(&FORMAT, data, size);
    return 0;
}
