/* What the portable hashes and their instruction-set variants share. */
#ifndef WB_HASH_KERNELS_H
#define WB_HASH_KERNELS_H

#include <stddef.h>
#include <stdint.h>

/* Polynomials are bit-reversed: the top bit is the coefficient of x^0. */
#define WB_CASTAGNOLI 0x82F63B78u
#define WB_ZLIB 0xEDB88320u

/* The product of two polynomials, modulo a third. */
uint32_t wb_crc_multiply(uint32_t a, uint32_t b, uint32_t polynomial);

/* Advances the bare remainder: the inversions before and after are the caller's. */
typedef uint32_t wb_crc_kernel(uint32_t remainder, const uint8_t *data, size_t size);

wb_crc_kernel wb_crc32c_portable, wb_crc32c_x86, wb_crc32c_arm;
wb_crc_kernel wb_crc32_portable, wb_crc32_x86, wb_crc32_arm;

enum { WB_SHA256_BLOCK = 64 };

extern const uint32_t wb_sha256_constants[64];

typedef void wb_sha256_kernel(uint32_t state[8], const uint8_t *blocks, size_t block_count);

wb_sha256_kernel wb_sha256_x86, wb_sha256_arm;

#endif
