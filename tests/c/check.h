/* The C tests' assertions and random numbers. A failed check ends the program. */
#ifndef WB_TESTS_CHECK_H
#define WB_TESTS_CHECK_H

#include <stdio.h>
#include <stdlib.h>

#include "weightbox.h"

#define CHECK_THAT(condition, ...)                                          \
    do {                                                                    \
        if (!(condition)) {                                                 \
            fprintf(stderr, "%s:%d: %s: ", __FILE__, __LINE__, #condition); \
            fprintf(stderr, __VA_ARGS__);                                   \
            fputc('\n', stderr);                                            \
            exit(1);                                                        \
        }                                                                   \
    } while (0)

#define CHECK(condition) CHECK_THAT(condition, "failed")
/* For calls that fill a wb_error named `err`. */
#define CHECK_OK(call) CHECK_THAT((call) == WB_OK, "%s", err.message)

/* SplitMix64: the same numbers on every machine. */
static inline uint64_t random_next(uint64_t *state) {
    uint64_t mixed = *state += 0x9E3779B97F4A7C15u;
    mixed = (mixed ^ mixed >> 30) * 0xBF58476D1CE4E5B9u;
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBu;
    return mixed ^ mixed >> 31;
}

/* Uniform over [-1, 1). */
static inline float random_unit(uint64_t *state) {
    return (float)(random_next(state) >> 40) * 0x1p-23f - 1;
}

static inline void random_fill(uint64_t *state, void *out, size_t size) {
    for (uint8_t *byte = out; size--; byte++)
        *byte = (uint8_t)random_next(state);
}

#endif
