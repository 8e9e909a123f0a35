/* Profiles, outliers and deltas against plain loops. No tier or thread count may change a bit. */
#include <math.h>

#include "guard.h"
#include "measure/tiles.h"
#include "tiers.h"

enum { MOST = 2 * WB_TILE_PART, LONGEST = 1 << 10, K = 9 };

static uint64_t seed = 1;
static wb_error err;
static guarded room;

typedef struct sample {
    float *values;
    uint64_t shape[3], size;
    wb_tensor *tensor;
} sample;

/* It ends at a guard page. */
static sample sample_new(uint64_t outer, uint64_t length, uint64_t inner) {
    sample made = {.shape = {outer, length, inner}, .size = outer * length * inner};
    made.values = (float *)room.end - made.size;
    for (uint64_t i = 0; i < made.size; i++)
        made.values[i] = random_unit(&seed) * random_unit(&seed) + 1;
    wb_memory memory = {.data = made.values, .size = made.size * sizeof(float)};
    CHECK_OK(wb_tensor_wrap(memory, WB_ENCODING(WB_F32), 3, made.shape, &made.tensor, &err));
    return made;
}

static bool near(double found, double wanted) {
    return found == wanted || fabs(found - wanted) <= 1e-9 * fabs(wanted) ||
           (isnan(found) && isnan(wanted));
}

typedef struct figures {
    double rms[LONGEST], peak[LONGEST], mean[LONGEST];
} figures;

static void profile(const sample *s, int threads, figures *out) {
    wb_profile arrays = {out->rms, out->peak, out->mean};
    memset(out, 0, sizeof *out);
    CHECK_OK(wb_tensor_profile(s->tensor, -2, &(wb_run){.threads = threads}, arrays, &err));
}

static void check_profile(const sample *s) {
    static figures first, again, want;
    profile(s, 1, &first);
    EACH_TIER {
        profile(s, 2 + (int)tier, &again);
        CHECK_THAT(memcmp((void *)&first, (void *)&again, sizeof first) == 0, "%s", wb_isa());
    }
    memset(&want, 0, sizeof want);
    for (uint64_t i = 0; i < s->size; i++) {
        uint64_t at = i / s->shape[2] % s->shape[1];
        double value = s->values[i];
        want.mean[at] += value;
        want.rms[at] += value * value;
        want.peak[at] = isnan(value) || fabs(value) > want.peak[at] ? fabs(value) : want.peak[at];
    }
    double count = (double)(s->shape[0] * s->shape[2]);
    for (uint64_t at = 0; at < s->shape[1]; at++) {
        CHECK(near(first.mean[at], want.mean[at] / count) && near(first.peak[at], want.peak[at]));
        CHECK(near(first.rms[at], sqrt(want.rms[at] / count)));
    }
}

static double distance(float value, double mean) {
    return isfinite(value) ? fabs(value - mean) : INFINITY;
}

static void check_outliers(const sample *s) {
    wb_outlier first[K] = {0}, again[K] = {0};
    wb_stats stats;
    CHECK_OK(wb_tensor_stats(s->tensor, NULL, 0, NULL, &stats, &err));
    CHECK_OK(wb_tensor_outliers(s->tensor, K, &(wb_run){.threads = 1}, first, &err));
    EACH_TIER {
        CHECK_OK(
            wb_tensor_outliers(s->tensor, K, &(wb_run){.threads = 2 + (int)tier}, again, &err));
        CHECK_THAT(memcmp((void *)first, (void *)again, sizeof first) == 0, "%s", wb_isa());
    }
    for (size_t place = 0; place < wb_min(K, s->size); place++) {
        const uint64_t *index = first[place].index;
        uint64_t at = (index[0] * s->shape[1] + index[1]) * s->shape[2] + index[2], ahead = 0;
        double own = distance(s->values[at], stats.mean);
        for (uint64_t i = 0; i < s->size; i++) {
            double other = distance(s->values[i], stats.mean);
            ahead += other > own || (other == own && i < at);
        }
        CHECK(ahead == place && near(first[place].value, s->values[at]));
        CHECK(near(first[place].sigmas, own / stats.std));
    }
}

static void check_shape(uint64_t outer, uint64_t length, uint64_t inner) {
    sample s = sample_new(outer, length, inner);
    for (int flawed = 0; flawed < 2; flawed++) {
        check_profile(&s);
        check_outliers(&s);
        s.values[s.size / 3] = -NAN;
        s.values[s.size - 1] = -INFINITY;
    }
    wb_tensor_release(s.tensor);
}

/* Any range, of blocks against floats. */
static void test_delta(void) {
    enum { FIRST = 37, COUNT = WB_TILE_SPAN + WB_TILE + 5 };
    static float rounded[COUNT], found[COUNT];
    const wb_encoding *f32 = WB_ENCODING(WB_F32);
    sample s = sample_new(3, 100, 256), other = sample_new(1, 1, 1);
    wb_tensor *blocks, *delta;
    CHECK_OK(wb_tensor_encode(s.tensor, WB_ENCODING(WB_Q4_0), NULL, &blocks, &err));
    CHECK_OK(wb_tensor_delta(s.tensor, blocks, &delta, &err));
    CHECK_OK(wb_tensor_read(blocks, FIRST, COUNT, f32, rounded, NULL, &err));
    CHECK_OK(wb_tensor_read(delta, FIRST, COUNT, f32, found, NULL, &err));
    for (size_t i = 0; i < COUNT; i++)
        CHECK(found[i] == rounded[i] - s.values[FIRST + i]);
    wb_tensor_release(delta);
    CHECK(wb_tensor_delta(s.tensor, other.tensor, &delta, &err) == WB_ERR_ARGUMENT);
    CHECK(wb_tensor_profile(s.tensor, 3, NULL, (wb_profile){0}, &err) == WB_ERR_ARGUMENT);
    wb_tensor_release(blocks);
    wb_tensor_release(s.tensor);
    wb_tensor_release(other.tensor);
}

int main(void) {
    room = guarded_new(MOST * sizeof(float));
    for (uint64_t length = 1; length <= 70; length++) {
        check_shape(11, length, 1);
        check_shape(2, 3, length);
    }
    check_shape(1100, 1001, 1);
    check_shape(3, 41, 9001);
    test_delta();
    return 0;
}
