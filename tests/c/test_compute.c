/* The low-rank update, stats and diff against plain loops, on every tier and thread count. */
#include <float.h>
#include <math.h>

#include "codec/low_rank.h"
#include "guard.h"
#include "measure/tiles.h"
#include "tiers.h"

/* Three parts, the last ending inside a tile. */
enum { LARGE = 2 * WB_TILE_PART + WB_TILE + 37, BINS = 50, MAX_MATRIX = 1 << 14 };

static uint64_t seed = 1;
static wb_error err;
static guarded rooms[3];

static float *random_floats(int room, size_t count) {
    float *values = (float *)rooms[room].end - count;
    for (size_t i = 0; i < count; i++)
        values[i] = random_unit(&seed);
    return values;
}

static void check_low_rank(size_t rows, size_t columns, size_t stride, size_t rank) {
    static float before[MAX_MATRIX], expected[MAX_MATRIX];
    size_t count = (rows - 1) * stride + columns;
    float *tile = random_floats(0, count), *left = random_floats(1, rows * rank);
    float *right = random_floats(2, (rank - 1) * stride + columns);
    memcpy(before, tile, count * sizeof(float));
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        for (size_t k = 0; k < rank && i % stride < columns; k++)
            sum = fmaf(left[i / stride * rank + k], right[k * stride + i % stride], sum);
        expected[i] = before[i] + 0.3f * sum;
    }
    EACH_TIER {
        memcpy(tile, before, count * sizeof(float));
        wb_low_rank_add(tile, rows, columns, stride, left, right, rank, 0.3f);
        CHECK_THAT(memcmp((void *)tile, (void *)expected, count * sizeof(float)) == 0,
                   "%s: %zu by %zu, rank %zu", wb_isa(), rows, columns, rank);
    }
}

static void test_low_rank(void) {
    static const size_t ranks[] = {1, 3, 16, 64, 65};
    for (size_t columns = 1; columns <= 120; columns++)
        check_low_rank(1 + random_next(&seed) % 14, columns, columns + columns % 3,
                       ranks[random_next(&seed) % WB_COUNT(ranks)]);

    /* Just above a tie: a sum rounded to f64 first would fall on the tie, and then go down. */
    float left[] = {0x1p-80f, 1 + 0x1p-12f}, right[] = {1, 1 + 0x1p-12f};
    EACH_TIER {
        float sum = 0;
        wb_low_rank_add(&sum, 1, 1, 1, left, right, 2, 1);
        CHECK(sum == 1 + 0x1p-11f + 0x1p-23f);
    }
}

static wb_tensor *wrap(wb_encoding_id id, const void *data, uint64_t count) {
    const wb_encoding *encoding = WB_ENCODING(id);
    wb_memory memory = {.data = data,
                        .size = count / encoding->block_elements * encoding->block_bytes};
    wb_tensor *tensor;
    CHECK_OK(wb_tensor_wrap(memory, encoding, 1, &count, &tensor, &err));
    return tensor;
}

typedef struct measured {
    wb_stats stats;
    uint64_t histogram[BINS];
} measured;

/* These two take over their tensors, and check that tiers and threads change no bit. */
static measured stats_of(wb_tensor *tensor) {
    measured first, again;
    CHECK_OK(wb_tensor_stats(tensor, first.histogram, BINS, &(wb_run){.threads = 1}, &first.stats,
                             &err));
    EACH_TIER {
        wb_run run = {.threads = 2 + (int)tier};
        CHECK_OK(wb_tensor_stats(tensor, again.histogram, BINS, &run, &again.stats, &err));
        CHECK_THAT(memcmp((void *)&first, (void *)&again, sizeof first) == 0, "%s", wb_isa());
    }
    wb_tensor_release(tensor);
    return first;
}

static wb_difference diff_of(wb_tensor *a, wb_tensor *b) {
    wb_difference first, again;
    CHECK_OK(wb_tensor_diff(a, b, &(wb_run){.threads = 1}, &first, &err));
    EACH_TIER {
        CHECK_OK(wb_tensor_diff(a, b, &(wb_run){.threads = 2 + (int)tier}, &again, &err));
        CHECK(first.status == again.status);
        CHECK(wb_load_u64(&first.max_error) == wb_load_u64(&again.max_error));
        CHECK(wb_load_u64(&first.rmse) == wb_load_u64(&again.rmse));
        CHECK(wb_load_u64(&first.relative_error) == wb_load_u64(&again.relative_error));
        CHECK(wb_load_u64(&first.cosine) == wb_load_u64(&again.cosine));
    }
    wb_tensor_release(a);
    wb_tensor_release(b);
    return first;
}

static bool near(double found, double wanted) {
    return fabs(found - wanted) <= 1e-9 * fabs(wanted);
}

static void check_stats(const float *values, size_t count) {
    wb_stats want = {.count = count, .min = INFINITY, .max = -INFINITY};
    for (size_t i = 0; i < count; i++) {
        want.zeros += values[i] == 0;
        want.nans += isnan(values[i]) != 0;
        want.infs += isinf(values[i]) != 0;
        if (isfinite(values[i])) {
            want.min = fmin(want.min, values[i]);
            want.max = fmax(want.max, values[i]);
            want.mean += values[i];
        }
    }
    double finite = (double)(count - want.nans - want.infs), range = want.max - want.min;
    want.mean /= finite;
    uint64_t histogram[BINS] = {0};
    for (size_t i = 0; i < count; i++) {
        if (isfinite(values[i])) {
            want.std += (values[i] - want.mean) * (values[i] - want.mean) / finite;
            histogram[range > 0 ? (size_t)fmin((values[i] - want.min) * BINS / range, BINS - 1)
                                : 0]++;
        }
    }
    measured got = stats_of(wrap(WB_F32, values, count));
    CHECK(got.stats.count == count && got.stats.zeros == want.zeros);
    CHECK(got.stats.nans == want.nans && got.stats.infs == want.infs);
    CHECK(got.stats.min == want.min && got.stats.max == want.max);
    CHECK(near(got.stats.mean, want.mean) && near(got.stats.std, sqrt(want.std)));
    CHECK(memcmp(got.histogram, histogram, sizeof histogram) == 0);
}

static void test_stats(void) {
    for (size_t count = 1; count <= 50; count++) {
        float *values = random_floats(0, count);
        values[random_next(&seed) % 2 * (count / 2)] = count % 2 ? 0.0f : -0.0f;
        check_stats(values, count);
    }
    float *values = random_floats(0, LARGE);
    for (size_t i = 0; i < LARGE; i++)
        values[i] += 1e6f;
    check_stats(values, LARGE);
    for (size_t i = 0; i <= WB_TILE; i++)
        values[i] = i % 3 ? NAN : -INFINITY;
    values[LARGE - 1] = INFINITY;
    check_stats(values, LARGE);

    check_stats((float[]){FLT_MAX, -FLT_MAX, FLT_MAX}, 3);
    check_stats((float[]){0x1p-149f, 0x1p-147f, 0x1p-148f}, 3);
    wb_stats none = stats_of(wrap(WB_F32, values, 3)).stats;
    CHECK(none.nans == 2 && none.infs == 1 && isnan(none.min) && isnan(none.std));
    none = stats_of(wrap(WB_F32, values, 0)).stats;
    CHECK(none.count == 0 && isnan(none.max) && isnan(none.mean));
}

static void test_wide_stats(void) {
    measured got = stats_of(wrap(WB_UINT64, (uint64_t[]){UINT64_MAX, UINT64_MAX - 2}, 2));
    CHECK(got.stats.std == 1 && got.histogram[0] == 1 && got.histogram[BINS - 1] == 1);
    got = stats_of(wrap(WB_INT32, (int32_t[]){-16777217, 0, 16777217}, 3));
    CHECK(got.stats.min == -16777217 && got.stats.zeros == 1 && got.histogram[BINS / 2] == 1);
    got = stats_of(wrap(WB_F64, (double[]){DBL_MAX, NAN, -DBL_MAX, INFINITY}, 4));
    CHECK(got.stats.mean == 0 && got.stats.std == DBL_MAX);
    CHECK(got.stats.nans == 1 && got.stats.infs == 1 && got.histogram[BINS - 1] == 1);
}

static void check_diff(size_t count) {
    float *a = random_floats(0, count), *b = random_floats(1, count);
    double worst = 0, errors = 0, aa = 0, bb = 0, ab = 0;
    for (size_t i = 0; i < count; i++) {
        if (i % 100000 == 11) {
            a[i] = b[i] = i % 3 ? NAN : INFINITY;
            continue;
        }
        double x = a[i], y = b[i] += a[i];
        worst = fmax(worst, fabs(x - y));
        errors += (x - y) * (x - y);
        aa += x * x;
        bb += y * y;
        ab += x * y;
    }
    wb_difference got = diff_of(wrap(WB_F32, a, count), wrap(WB_F32, b, count));
    CHECK(got.status == WB_DIFF_CHANGED && near(got.max_error, worst));
    CHECK(near(got.rmse, sqrt(errors / (double)count)) && near(got.cosine, ab / sqrt(aa * bb)));
    CHECK(near(got.relative_error, sqrt(errors / aa)));
}

static bool is_equal(wb_difference got) {
    return got.status == WB_DIFF_EQUAL && got.max_error == 0 && got.rmse == 0 && got.cosine == 1;
}

static bool has_no_figures(wb_difference got, wb_diff_status status) {
    return got.status == status && isnan(got.max_error) && isnan(got.rmse) && isnan(got.cosine);
}

static void test_diff_statuses(void) {
    float floats[] = {1, -0.0f, NAN, INFINITY}, finite[] = {1, 0, 2, 3};
    uint16_t halves[] = {0x3C00, 0, 0xFE01, 0x7C00};
    double doubles[] = {1, 0, NAN, INFINITY};
    CHECK(is_equal(diff_of(wrap(WB_F32, floats, 4), wrap(WB_F32, floats, 4))));
    CHECK(is_equal(diff_of(wrap(WB_F32, floats, 4), wrap(WB_F16, halves, 4))));
    CHECK(is_equal(diff_of(wrap(WB_F64, doubles, 4), wrap(WB_F16, halves, 4))));
    CHECK(is_equal(diff_of(wrap(WB_F32, floats, 0), wrap(WB_F16, halves, 0))));
    CHECK(is_equal(diff_of(wrap(WB_FP4_E2M1, floats, 8), wrap(WB_FP4_E2M1, finite, 8))));
    CHECK(has_no_figures(diff_of(wrap(WB_FP4_E2M1, floats, 32), wrap(WB_FP4_E2M1, finite, 32)),
                         WB_DIFF_CHANGED));
    CHECK(
        has_no_figures(diff_of(wrap(WB_F32, floats, 4), wrap(WB_F32, finite, 4)), WB_DIFF_CHANGED));
    CHECK(has_no_figures(diff_of(wrap(WB_F64, doubles, 4), wrap(WB_F32, finite, 4)),
                         WB_DIFF_CHANGED));
    CHECK(has_no_figures(diff_of(wrap(WB_F32, floats, 4), wrap(WB_F32, floats, 3)),
                         WB_DIFF_RESHAPED));
    CHECK(has_no_figures(diff_of(wrap(WB_F32, floats, 4), NULL), WB_DIFF_REMOVED));
    CHECK(has_no_figures(diff_of(NULL, wrap(WB_F32, floats, 4)), WB_DIFF_ADDED));
    CHECK(strcmp(wb_diff_status_name(WB_DIFF_ADDED), "added") == 0);
}

static void test_wide_diff(void) {
    int64_t odd = (1LL << 60) + 1, even = 1LL << 60;
    double rounded = 0x1p60, tiny = 0x1p-1074, zero = 0;
    CHECK(diff_of(wrap(WB_INT64, &odd, 1), wrap(WB_INT64, &even, 1)).max_error == 1);
    CHECK(diff_of(wrap(WB_INT64, &odd, 1), wrap(WB_F64, &rounded, 1)).max_error == 1);
    CHECK(is_equal(diff_of(wrap(WB_UINT64, &even, 1), wrap(WB_F64, &rounded, 1))));
    wb_difference got = diff_of(wrap(WB_F64, &tiny, 1), wrap(WB_F64, &zero, 1));
    CHECK(got.status == WB_DIFF_CHANGED && got.rmse == tiny && isnan(got.cosine));
}

/* Values that are computed as they are read come in longer spans than stored ones. */
static void test_computed_tensor(wb_encoding_id id) {
    size_t count = (size_t)3 * WB_TILE_SPAN + WB_TILE + 32;
    wb_tensor *floats = wrap(WB_F32, random_floats(0, count), count), *lazy, *loaded;
    CHECK_OK(wb_tensor_encode(floats, WB_ENCODING(id), NULL, &lazy, &err));
    CHECK_OK(wb_tensor_load(lazy, NULL, &loaded, &err));
    measured computed = stats_of(wb_tensor_retain(lazy)),
             stored = stats_of(wb_tensor_retain(loaded));
    CHECK(memcmp((void *)&computed, (void *)&stored, sizeof stored) == 0);
    CHECK(diff_of(lazy, wb_tensor_retain(floats)).rmse == diff_of(loaded, floats).rmse);
}

static bool stop(void *user, uint64_t done, uint64_t total) {
    (void)user, (void)done, (void)total;
    return false;
}

static void test_refusals(void) {
    wb_tensor *a = wrap(WB_F32, rooms[0].start, LARGE), *b = wrap(WB_F16, rooms[1].start, LARGE);
    wb_tensor *opaque = wrap(WB_FP4_E2M1, rooms[0].start, 8);
    wb_run run = {.threads = 1, .progress = stop};
    wb_stats stats;
    wb_difference difference;
    CHECK(wb_tensor_stats(a, NULL, 0, &run, &stats, &err) == WB_ERR_CANCELLED);
    CHECK(wb_tensor_diff(a, b, &run, &difference, &err) == WB_ERR_CANCELLED);
    CHECK(wb_tensor_stats(opaque, NULL, 0, NULL, &stats, &err) == WB_ERR_UNSUPPORTED);
    CHECK(wb_tensor_stats(a, NULL, SIZE_MAX, NULL, &stats, &err) == WB_ERR_ARGUMENT);
    CHECK(wb_tensor_diff(NULL, NULL, NULL, &difference, &err) == WB_ERR_ARGUMENT);
    wb_tensor_release(a);
    wb_tensor_release(b);
    wb_tensor_release(opaque);
}

int main(void) {
    for (size_t i = 0; i < WB_COUNT(rooms); i++)
        rooms[i] = guarded_new(LARGE * sizeof(float));
    test_low_rank();
    test_stats();
    test_wide_stats();
    for (size_t count = 1; count <= 30; count++)
        check_diff(count);
    check_diff(LARGE);
    test_diff_statuses();
    test_wide_diff();
    test_computed_tensor(WB_Q8_0);
    test_computed_tensor(WB_F64);
    test_refusals();
    return 0;
}
