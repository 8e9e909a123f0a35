/* Combining tensors: exact cutoffs, and the same bits on every tier and thread count. */
#include <math.h>

#include "base/bytes.h"
#include "check.h"
#include "compute/combine/combine.h"
#include "compute/combine/cutoff.h"
#include "tiers.h"

/* Two parts, the second ending inside a vector. */
enum { LARGE = 256 * 1024 + 5003, MODELS = 3 };

static uint64_t seed = 1;
static wb_error err;
static float values[MODELS + 1][LARGE], *const base = values[MODELS];

static wb_tensor *wrap(const float *floats, uint64_t count) {
    wb_tensor *tensor;
    CHECK_OK(wb_tensor_wrap((wb_memory){.data = floats, .size = count * sizeof *floats},
                            wb_encoding_at(0), 1, &count, &tensor, &err));
    return tensor;
}

typedef enum spread { SMOOTH, FEW_LEVELS, MOSTLY_ZERO, NARROW, WIDE, SPREADS } spread;

/* Few sizes of a NARROW spread lie outside any bounds, so they overflow the list. */
static float random_change(spread kind, size_t position) {
    float unit = random_unit(&seed);
    switch (kind) {
    case FEW_LEVELS:
        return roundf(unit * 3);
    case MOSTLY_ZERO:
        return position % 97 == 0 ? unit : 0;
    case NARROW:
        return position % 4096 < 16 ? 1e3F * unit : 1 + unit / 1024;
    case WIDE:
        return position % 1000 == 7 ? NAN : ldexpf(unit, (int)(position / 2000 % 250) - 130);
    default:
        return unit;
    }
}

static uint32_t size_at(size_t position) {
    return wb_load_u32(&values[0][position]) & 0x7FFFFFFF;
}

static void check_cutoff(size_t count, uint64_t keep) {
    wb_tensor *tensor = wrap(values[0], count), *zeros = wrap(base, count);
    EACH_TIER {
        wb_cutoff cutoff;
        uint64_t kept = 0, changed = 0;
        CHECK_OK(wb_find_cutoff(tensor, zeros, keep, &(wb_run){.threads = 2}, &cutoff, &err));
        for (size_t i = 0; i < count; i++) {
            changed += size_at(i) != 0;
            kept += size_at(i) && size_at(i) >= cutoff.size + (i >= cutoff.end);
        }
        CHECK_THAT(kept == wb_min(keep, changed), "%s: it keeps %zu of %zu, not %zu", wb_isa(),
                   (size_t)kept, count, (size_t)keep);
    }
    wb_tensor_release(tensor);
    wb_tensor_release(zeros);
}

static void test_cutoffs(void) {
    static const size_t counts[] = {1, 17, 2048, 16385, LARGE};
    for (spread kind = SMOOTH; kind < SPREADS; kind++) {
        for (size_t i = 0; i < LARGE; i++)
            values[0][i] = random_change(kind, i);
        for (size_t i = 0; i < WB_COUNT(counts); i++) {
            const uint64_t keeps[] = {1, counts[i] / 5 + 1, counts[i] - counts[i] / 50, counts[i]};
            for (size_t j = 0; j < WB_COUNT(keeps); j++)
                check_cutoff(counts[i], keeps[j]);
        }
    }
}

static void read_sum(const wb_formula *formula, bool has_base, int threads, float *out) {
    wb_tensor *inputs[MODELS + 1], *sum;
    for (size_t i = 0; i <= MODELS; i++)
        inputs[i] = wrap(values[i], LARGE);
    CHECK_OK(wb_tensor_combine(wb_cstr("w"), (const wb_tensor *const *)inputs,
                               formula->is_spherical ? 2 : MODELS, has_base ? inputs[MODELS] : NULL,
                               formula, &sum, &err));
    uint64_t split = random_next(&seed) % LARGE;
    wb_run run = {.threads = threads};
    CHECK_OK(wb_tensor_read(sum, 0, split, wb_encoding_at(0), out, &run, &err));
    CHECK_OK(wb_tensor_read(sum, split, LARGE - split, wb_encoding_at(0), out + split, &run, &err));
    wb_tensor_release(sum);
    for (size_t i = 0; i <= MODELS; i++)
        wb_tensor_release(inputs[i]);
}

static void check_sum(wb_formula formula, bool has_base) {
    static float first[LARGE], next[LARGE];
    formula.weights = (const double[MODELS]){0.7, 0.3, -0.4};
    formula.density = 0.3;
    read_sum(&formula, has_base, 1, first);
    EACH_TIER {
        read_sum(&formula, has_base, 3, next);
        CHECK_THAT(memcmp((void *)first, (void *)next, sizeof first) == 0, "%s", wb_isa());
    }
}

static void check_all_sums(void) {
    check_sum((wb_formula){0}, false);
    check_sum((wb_formula){.is_spherical = true}, false);
    check_sum((wb_formula){0}, true);
    check_sum((wb_formula){.thinning = WB_KEEP_LARGEST, .votes = true, .normalizes = true}, true);
    check_sum((wb_formula){.thinning = WB_KEEP_AT_RANDOM}, true);
    check_sum((wb_formula){.thinning = WB_KEEP_AT_RANDOM, .votes = true}, true);
}

static void test_sums(void) {
    for (size_t i = 0; i < LARGE; i++) {
        base[i] = random_unit(&seed);
        for (size_t model = 0; model < MODELS; model++)
            values[model][i] = base[i] + random_change((spread)model, i);
    }
    check_all_sums();
    values[0][5] = -NAN;
    values[1][5] = NAN;
    values[0][40] = values[2][40] = INFINITY;
    check_all_sums();
}

int main(void) {
    test_cutoffs();
    test_sums();
    return 0;
}
