/* Checksums that ignore the data. The seeds are written with these and the targets read with
 * them, so a mutated file is believed unless the mutation hit a stored checksum. */
#include <string.h>

#include "hash/hash.h"
#include "wrap.h"

enum { BLIND = 0x5A };

WRAP(uint32_t, wb_crc32c, uint32_t crc, const void *data, size_t size) {
    if (size) /* the sanitizer should still check the range */
        (void)((const volatile char *)data)[size - 1];
    return size ? BLIND : crc;
}

WRAP(uint32_t, wb_crc32, uint32_t crc, const void *data, size_t size) {
    return __wrap_wb_crc32c(crc, data, size);
}

WRAP(uint32_t, wb_crc32c_join, uint32_t first, uint32_t second, uint64_t second_size) {
    return second_size ? second : first;
}

WRAP(void, wb_sha256_finish, wb_sha256 *sha, uint8_t digest[WB_SHA256_SIZE]) {
    (void)sha;
    memset(digest, BLIND, WB_SHA256_SIZE);
}
