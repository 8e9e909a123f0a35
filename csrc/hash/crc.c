/* CRC-32C and CRC-32: the portable versions, and the choice of a faster one. */
#include <stdatomic.h>

#include "base/bytes.h"
#include "base/cpu.h"
#include "hash/hash.h"
#include "hash/kernels.h"

#define X_TO_THE(power) (0x80000000u >> (power))

static uint32_t times_x(uint32_t value, uint32_t polynomial) {
    return value >> 1 ^ (polynomial & -(value & 1));
}

uint32_t wb_crc_multiply(uint32_t a, uint32_t b, uint32_t polynomial) {
    uint32_t product = 0;
    for (; a; a <<= 1, b = times_x(b, polynomial))
        product ^= b & -(a >> 31);
    return product;
}

/* Entry [n][b] is the remainder of byte b followed by n zero bytes. Racing first calls store the
 * same values, so no lock is needed, and there is none to inherit by fork. */
typedef struct crc_table {
    atomic_bool filled;
    _Atomic uint32_t entries[8][256];
} crc_table;

static void fill(crc_table *table, uint32_t polynomial) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t remainder = byte;
        for (int zeros = 0; zeros < 8; zeros++) {
            for (int bit = 0; bit < 8; bit++)
                remainder = times_x(remainder, polynomial);
            atomic_store_explicit(&table->entries[zeros][byte], remainder, memory_order_relaxed);
        }
    }
    atomic_store(&table->filled, true);
}

static uint32_t look_up(crc_table *table, int zeros, uint8_t byte) {
    return atomic_load_explicit(&table->entries[zeros][byte], memory_order_relaxed);
}

static uint32_t by_table(crc_table *table, uint32_t polynomial, uint32_t remainder,
                         const uint8_t *data, size_t size) {
    if (!atomic_load(&table->filled))
        fill(table, polynomial);
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = wb_load_u64(data) ^ remainder;
        remainder = 0;
        for (int i = 0; i < 8; i++)
            remainder ^= look_up(table, i, (uint8_t)(word >> (56 - 8 * i)));
    }
    for (; size; data++, size--)
        remainder = remainder >> 8 ^ look_up(table, 0, (uint8_t)(remainder ^ *data));
    return remainder;
}

uint32_t wb_crc32c_portable(uint32_t remainder, const uint8_t *data, size_t size) {
    static crc_table table;
    return by_table(&table, WB_CASTAGNOLI, remainder, data, size);
}

uint32_t wb_crc32_portable(uint32_t remainder, const uint8_t *data, size_t size) {
    static crc_table table;
    return by_table(&table, WB_ZLIB, remainder, data, size);
}

#if defined(__x86_64__)
#define FASTEST(crc) (wb_cpu_tier() != WB_TIER_SCALAR ? crc##_x86 : crc##_portable)
#elif defined(__aarch64__)
#define FASTEST(crc) (wb_cpu_has(WB_CPU_ARM_CRC) ? crc##_arm : crc##_portable)
#else
#define FASTEST(crc) crc##_portable
#endif

uint32_t wb_crc32c(uint32_t crc, const void *data, size_t size) {
    return ~FASTEST(wb_crc32c)(~crc, data, size);
}

uint32_t wb_crc32(uint32_t crc, const void *data, size_t size) {
    return ~FASTEST(wb_crc32)(~crc, data, size);
}

/* Each byte that follows multiplies the first piece's share by x^8. The inversions cancel. */
uint32_t wb_crc32c_join(uint32_t first, uint32_t second, uint64_t second_size) {
    for (uint32_t power = X_TO_THE(8); second_size; second_size >>= 1) {
        if (second_size & 1)
            first = wb_crc_multiply(power, first, WB_CASTAGNOLI);
        power = wb_crc_multiply(power, power, WB_CASTAGNOLI);
    }
    return first ^ second;
}
