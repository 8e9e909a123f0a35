/* Little-endian loads and stores at any address, and arithmetic that reports overflow. */
#ifndef WB_BASE_BYTES_H
#define WB_BASE_BYTES_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__ || SIZE_MAX < UINT64_MAX
#error "weightbox maps little-endian files in place: it needs a 64-bit little-endian host"
#endif

#define WB_COUNT(array) (sizeof(array) / sizeof((array)[0]))

#define WB_DEFINE_ACCESS(suffix, type)                           \
    static inline type wb_load_##suffix(const void *from) {      \
        type value;                                              \
        memcpy(&value, from, sizeof value);                      \
        return value;                                            \
    }                                                            \
    static inline void wb_store_##suffix(void *to, type value) { \
        memcpy(to, &value, sizeof value);                        \
    }

WB_DEFINE_ACCESS(u16, uint16_t)
WB_DEFINE_ACCESS(u32, uint32_t)
WB_DEFINE_ACCESS(u64, uint64_t)
WB_DEFINE_ACCESS(f32, float)
WB_DEFINE_ACCESS(f64, double)

static inline uint64_t wb_min(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t wb_max(uint64_t a, uint64_t b) {
    return a > b ? a : b;
}

/* These two return false on overflow. */
static inline bool wb_add(uint64_t a, uint64_t b, uint64_t *sum) {
    return !__builtin_add_overflow(a, b, sum);
}

static inline bool wb_mul(uint64_t a, uint64_t b, uint64_t *product) {
    return !__builtin_mul_overflow(a, b, product);
}

/* Whether [offset, offset + size) lies within [0, limit). */
static inline bool wb_fits(uint64_t offset, uint64_t size, uint64_t limit) {
    return offset <= limit && size <= limit - offset;
}

static inline uint64_t wb_div_up(uint64_t value, uint64_t unit) {
    return value / unit + (value % unit != 0);
}

/* For values already known to be far below 2^64, such as offsets inside a file. */
static inline uint64_t wb_round_up(uint64_t value, uint64_t unit) {
    return wb_div_up(value, unit) * unit;
}

static inline bool wb_is_power_of_two(uint64_t value) {
    return value != 0 && (value & (value - 1)) == 0;
}

#endif
