/* Error feedback and the estimates of error, against e H e' worked out directly. */
#include <string.h>

#include "base/bytes.h"
#include "codec/decode.h"
#include "codec/encode.h"
#include "codec/search.h"
#include "compute/calibrated.h"
#include "inputs.h"

/* More rows than share a pass, and enough spans for every step of the factorisation. */
enum { ROWS = 100, MOST = 768 };

static uint64_t seed = 1;
static wb_error err;
static float moments[MOST * MOST], values[ROWS * MOST], decoded[ROWS * MOST];
static uint8_t bytes[2 * ROWS * MOST];

/* With the terms off the diagonal times `share`, and none outside blocks of `width`. */
static double output_error(size_t columns, size_t width, double share) {
    double sum = 0;
    float errors[MOST];
    for (size_t row = 0; row < ROWS; row++) {
        for (size_t i = 0; i < columns; i++)
            errors[i] = decoded[row * columns + i] - values[row * columns + i];
        for (size_t i = 0; i < columns; i++) {
            double earlier = 0;
            for (size_t j = i - i % width; j < i; j++)
                earlier += moments[i * columns + j] * errors[j];
            sum += errors[i] * (2 * share * earlier + moments[i * columns + i] * errors[i]);
        }
    }
    return sum;
}

static void fill_guide(wb_guide *guide) {
    size_t columns = guide->runs * WB_RUN;
    for (size_t i = 0; i < columns; i++) {
        guide->order[i / WB_RUN] = (uint32_t)(i / WB_RUN);
        guide->weights[i] = moments[i * columns + i];
        size_t later = i / WB_RUN, first = later - later % guide->segment_runs;
        for (size_t earlier = first; earlier <= later; earlier++)
            memcpy(wb_guide_tile(guide, later, earlier) + i % WB_RUN * WB_RUN,
                   moments + i * columns + earlier * WB_RUN, WB_RUN * sizeof(float));
    }
}

/* The search adds up weighted rounding errors. That equals e H e' only if every factor is right,
 * and every error went where it should. */
static void test_factors(wb_encoding_id id, size_t columns, size_t width, int threads) {
    static float tiles[MOST * MOST];
    const wb_encoding *to = WB_ENCODING(id);
    uint32_t order[MOST / WB_RUN];
    float weights[MOST];
    wb_guide guide = {columns / WB_RUN, width / WB_RUN, order, weights, tiles, 1, NULL};
    fill_moments(&seed, columns, 2, moments);
    fill_guide(&guide);
    CHECK_OK(wb_guide_factor(&guide, 0.01f, &(wb_run){.threads = threads}, &err));

    double reported;
    CHECK_OK(wb_encode_rows(to, &guide, values, ROWS, bytes, &reported, &err));
    wb_decode(to, bytes, ROWS * columns / to->block_elements, WB_ENCODING(WB_F32), decoded, false);
    double actual = output_error(columns, width, 1);
    CHECK_THAT(fabs(reported / actual - 1) < 1e-3, "%s: %g, not %g", to->name, reported, actual);
}

static double encoded_error(const wb_tensor *matrix, const wb_encoding *to,
                            const wb_encode_options *options, double share) {
    wb_tensor *encoded;
    CHECK_OK(wb_tensor_encode(matrix, to, options, &encoded, &err));
    CHECK_OK(wb_tensor_read(encoded, 0, matrix->size, WB_ENCODING(WB_F32), decoded, NULL, &err));
    wb_tensor_release(encoded);
    return output_error(256, 256, share);
}

/* `share` is how much of the correlation the estimate counts, and `margin` allows for damping. */
static void check_estimates(const wb_encode_options *options, double share, double margin) {
    const wb_encoding *types[] = {WB_ENCODING(WB_Q4_K), WB_ENCODING(WB_IQ3_S), WB_ENCODING(WB_Q8_0),
                                  WB_ENCODING(WB_BF16), WB_ENCODING(WB_F32)};
    wb_tensor *matrix = wrap_floats(values, 2, (uint64_t[]){ROWS, 256});
    double all[5], some[5], signal;
    CHECK_OK(wb_estimate_errors(matrix, options, types, 5, 32, some, &signal, &err));
    CHECK_OK(wb_estimate_errors(matrix, options, types, 5, 1000, all, &signal, &err));
    for (size_t i = 0; i < 4; i++) {
        double actual = encoded_error(matrix, types[i], options, i < 3 ? share : 0);
        CHECK_THAT(all[i] / actual > 0.9999 && all[i] / actual < margin, "%s: %g, not %g",
                   types[i]->name, all[i], actual);
        CHECK_THAT(fabs(some[i] / all[i] - 1) < 0.1, "%s: %g of %g", types[i]->name, some[i],
                   all[i]);
    }
    memset(decoded, 0, sizeof decoded);
    CHECK(all[4] == 0 && fabs(signal / output_error(256, 1, 0) - 1) < 1e-5);
    wb_tensor_release(matrix);
}

static void test_estimates(void) {
    float squares[256];
    fill_moments(&seed, 256, 1, moments);
    for (size_t i = 0; i < 256; i++)
        squares[i] = moments[i * 256 + i];
    wb_tensor *whole = wrap_floats(moments, 2, (uint64_t[]){256, 256});
    wb_tensor *diagonal = wrap_floats(squares, 1, (uint64_t[]){256});
    check_estimates(&(wb_encode_options){.importance = diagonal}, 0, 1.0001);
    check_estimates(&(wb_encode_options){.importance = diagonal, .moments = whole}, 0.85, 1.6);
    for (size_t i = 0; i < 256; i++)
        moments[i * 256 + i] = 1;
    check_estimates(&(wb_encode_options){0}, 0, 1.0001);
    wb_tensor_release(whole);
    wb_tensor_release(diagonal);
}

/* Each expert's rows count by the size of its own inputs. */
static void test_experts(void) {
    float squares[4][256];
    for (size_t i = 0; i < 1024; i++)
        squares[i / 256][i % 256] = ldexpf(1, (int)(i / 256));
    wb_tensor *matrix = wrap_floats(values, 3, (uint64_t[]){4, ROWS / 4, 256});
    wb_tensor *importance = wrap_floats(squares[0], 2, (uint64_t[]){4, 256});
    const wb_encoding *to = WB_ENCODING(WB_Q4_0);
    double error, signal, expected = 0;
    CHECK_OK(wb_estimate_errors(matrix, &(wb_encode_options){.importance = importance}, &to, 1,
                                ROWS, &error, &signal, &err));
    for (size_t i = 0; i < matrix->size; i++)
        expected += squares[i / (matrix->size / 4)][0] * values[i] * values[i];
    CHECK(fabs(signal / expected - 1) < 1e-5 && error > 0.003 * signal && error < 0.008 * signal);
    wb_tensor_release(importance);
    wb_tensor_release(matrix);
}

int main(void) {
    for (size_t i = 0; i < WB_COUNT(values); i++)
        values[i] = random_unit(&seed) + random_unit(&seed) + random_unit(&seed);
    test_factors(WB_Q4_K, 768, 768, 3);
    test_factors(WB_IQ2_XS, 768, 512, 2);
    test_factors(WB_IQ4_NL, 608, 608, 1);
    test_factors(WB_Q5_1, 224, 96, 1);
    for (const wb_encoding *to = wb_encodings; to < wb_encodings + WB_ENCODING_COUNT; to++)
        if (wb_search_of(to))
            test_factors(to->id, 256, 256, 1);
    test_estimates();
    test_experts();
    return 0;
}
