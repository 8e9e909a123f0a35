/* Checksums and digests, each with the processor's instructions where it has them. */
#ifndef WB_HASH_HASH_H
#define WB_HASH_HASH_H

#include "weightbox.h"

/* Start from 0, and pass the result back in to continue. */
uint32_t wb_crc32c(uint32_t crc, const void *data, size_t size); /* Castagnoli */
uint32_t wb_crc32(uint32_t crc, const void *data, size_t size);  /* zlib's */
/* The CRC-32C of two pieces joined, from the CRC of each. */
uint32_t wb_crc32c_join(uint32_t first, uint32_t second, uint64_t second_size);

enum { WB_SHA256_SIZE = 32 };

typedef struct wb_sha256 {
    uint32_t state[8];
    uint64_t size;
    uint8_t pending[64];
} wb_sha256;

void wb_sha256_start(wb_sha256 *sha);
void wb_sha256_add(wb_sha256 *sha, const void *data, size_t size);
void wb_sha256_finish(wb_sha256 *sha, uint8_t digest[WB_SHA256_SIZE]);

#endif
