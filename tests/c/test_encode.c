/* The encoders: every tier against the scalar one, round trips, and refusals. The interop tests
 * hold the bytes and the error against ggml's. */
#include <float.h>
#include <math.h>

#include "codec/decode.h"
#include "codec/encode.h"
#include "codec/half.h"
#include "codec/search.h"
#include "guard.h"
#include "tiers.h"

/* Two whole batches of the widest tier, and part of a third. */
enum { MAX_BLOCKS = 35, MAX_VALUES = 256 * MAX_BLOCKS, ROOM = 8 * MAX_VALUES };

static uint64_t seed = 1;
static wb_error err;
static guarded input, output;
static float values[MAX_VALUES], decoded[MAX_VALUES];
static uint8_t expected[ROOM], bytes[ROOM];

static float bell(void) {
    float sum = 0;
    for (int i = 0; i < 4; i++)
        sum += random_unit(&seed);
    return sum / 4;
}

typedef enum pattern { BELL, TIES, ONE_SIDED, OUTLIER, CONSTANT, ENDS, ZEROS, PATTERNS } pattern;

/* Magnitudes reach `size` at most. */
static void fill(float *out, size_t count, pattern kind, float size) {
    float sign = random_unit(&seed) < 0 ? -1.0f : 1.0f;
    for (size_t i = 0; i < count; i++) {
        float options[PATTERNS] = {[BELL] = bell(), [CONSTANT] = sign};
        options[TIES] = roundf(random_unit(&seed) * 16) / 16;
        options[ONE_SIDED] = sign * (0.75f + random_unit(&seed) / 4);
        options[OUTLIER] = i == 7 ? sign : bell() / 512;
        options[ENDS] = copysignf(1, random_unit(&seed));
        options[ZEROS] = copysignf(0, random_unit(&seed));
        out[i] = options[kind] * size;
    }
}

static bool accepts(const wb_encoding *to, float value) {
    for (size_t i = 0; i < to->block_elements; i++)
        values[i] = value;
    return wb_encode(to, values, 1, bytes, &err) == WB_OK;
}

static float largest_accepted(const wb_encoding *to) {
    uint32_t bits = 0;
    for (uint32_t bit = 1u << 30; bit; bit >>= 1)
        if ((bits | bit) < 0x7F800000 && accepts(to, wb_f32_from_bits(bits | bit)))
            bits |= bit;
    return wb_f32_from_bits(bits);
}

/* Groups of every pattern, from subnormal up to the type's limit. */
static void fill_awkwardly(size_t count, float limit) {
    float size = limit;
    for (size_t i = 0; i < count; i += 16) {
        if (i % 256 == 0 || random_next(&seed) % 32 == 0) {
            float sizes[] = {limit, 1,      0.02f,
                             1e-5f, 1e-38f, ldexpf(random_unit(&seed), -(int)(seed % 150))};
            size = sizes[random_next(&seed) % WB_COUNT(sizes)];
        }
        fill(values + i, 16, (pattern)(random_next(&seed) % PATTERNS), size);
    }
}

/* Both buffers touch a guard page, or sit at an odd address; no other byte may change. */
static void check_placed(const wb_encoding *to, size_t blocks, int where) {
    size_t in_size = blocks * to->block_elements * sizeof(float), size = blocks * to->block_bytes;
    uint8_t *in = where == 2 ? input.end - in_size : input.start + where;
    uint8_t *out = where == 2 ? output.end - size : output.start + where;
    uint8_t *beside = where == 2 ? out - 1 : out + size;
    memcpy(in, values, in_size);
    memset(out, 0xA5, size);
    *beside = 0xA5;
    CHECK_OK(wb_encode(to, (const void *)in, blocks, out, &err));
    CHECK_THAT(memcmp(out, expected, size) == 0 && *beside == 0xA5, "%s: %zu blocks of %s",
               wb_isa(), blocks, to->name);
}

/* These are slow to emulate, so they get fewer rounds. */
static bool has_grid(const wb_encoding *to) {
    return wb_search_of(to) && wb_search_of(to)->grid;
}

static void test_tiers_agree(const wb_encoding *to, float limit) {
    for (size_t blocks = 0; blocks <= (has_grid(to) ? 3 : MAX_BLOCKS); blocks++) {
        size_t count = blocks * to->block_elements;
        fill_awkwardly(count, limit);
        wb_cpu_use(WB_TIER_SCALAR);
        CHECK_OK(wb_encode(to, values, blocks, expected, &err));
        EACH_TIER check_placed(to, blocks, (int)(blocks % 3));
        wb_decode(to, expected, blocks, WB_ENCODING(WB_F32), decoded, false);
        for (size_t i = 0; i < count; i++)
            CHECK_THAT(isfinite(decoded[i]), "%s made %g of %g", to->name, decoded[i], values[i]);
    }
}

/* The RMSE as a share of the largest magnitude: a little over half the widest step. */
static double tolerance(const wb_encoding *to, pattern kind) {
    double bits = 8.0 * to->block_bytes / to->block_elements;
    if (kind == ZEROS)
        return 0;
    /* A grid has few points whose coordinates are all large, and may force a wrong sign. */
    if (has_grid(to) && kind != BELL && kind != OUTLIER)
        return 0.5;
    if (to->id == WB_MXFP4 || to->id == WB_NVFP4)
        return 0.26;
    return bits < 2.5   ? 0.5
           : bits < 3   ? 0.2
           : bits < 4   ? 0.18
           : bits < 5.5 ? 0.1
           : bits < 8   ? 0.05
                        : 0.004;
}

static void test_round_trips(const wb_encoding *to, float limit) {
    size_t blocks = 1024 / to->block_elements;
    float sizes[] = {limit, 1, to->id == WB_NVFP4 ? 0.25f : 1e-3f};
    for (size_t i = 0; i < WB_COUNT(sizes); i++) {
        for (pattern kind = 0; kind < PATTERNS; kind++) {
            fill(values, 1024, kind, sizes[i]);
            CHECK_OK(wb_encode(to, values, blocks, bytes, &err));
            wb_decode(to, bytes, blocks, WB_ENCODING(WB_F32), decoded, false);
            double squares = 0;
            for (size_t j = 0; j < 1024; j++)
                squares += pow((double)decoded[j] - values[j], 2);
            double error = sqrt(squares / 1024) / sizes[i];
            CHECK_THAT(error <= tolerance(to, kind), "%s, pattern %d at %g: %g", to->name, kind,
                       sizes[i], error);
        }
    }
}

/* Values too small for any scale may become zeros, but nothing further from them than that. */
static void test_tiny_values(const wb_encoding *to) {
    size_t blocks = 1024 / to->block_elements;
    for (int power = -44; power < -14; power++) {
        fill(values, 1024, BELL, ldexpf(1, power));
        CHECK_OK(wb_encode(to, values, blocks, bytes, &err));
        wb_decode(to, bytes, blocks, WB_ENCODING(WB_F32), decoded, false);
        double errors = 0, squares = 0;
        for (size_t i = 0; i < 1024; i++) {
            errors += pow((double)decoded[i] - values[i], 2);
            squares += pow(values[i], 2);
        }
        double share = sqrt(errors / squares);
        CHECK_THAT(share <= 1, "%s at 2^%d: %g", to->name, power, share);
    }
}

static void check_refused(const wb_encoding *to, float bad, const char *cause) {
    size_t count = (size_t)MAX_BLOCKS * to->block_elements;
    memset(values, 0, count * sizeof(float));
    for (int round = 0; round < (has_grid(to) ? 1 : 8); round++) {
        size_t at = round == 0 ? count - 1 : random_next(&seed) % count;
        values[at] = round % 2 ? bad : -bad;
        CHECK_THAT(wb_encode(to, values, MAX_BLOCKS, bytes, &err) == WB_ERR_DATA, "%s: %s took %g",
                   wb_isa(), to->name, bad);
        CHECK_THAT(strstr(err.message, cause) && strstr(err.message, to->name), "%s", err.message);
        values[at] = 0;
    }
}

static void test_refusals(const wb_encoding *to, float limit) {
    if (limit < FLT_MAX) {
        check_refused(to, nextafterf(limit, INFINITY), "overflow");
        check_refused(to, FLT_MAX, "overflow");
    }
    if (to->kind == WB_KIND_BLOCK)
        check_refused(to, NAN, "NaN");
    if (to->kind == WB_KIND_BLOCK || to->id == WB_FP8_E4M3)
        check_refused(to, INFINITY, "infinity");
}

static uint16_t code_of(const wb_encoding *to, float value) {
    uint16_t code = 0;
    CHECK_OK(wb_encode(to, &value, 1, &code, &err));
    return code;
}

static float value_of(const wb_encoding *from, uint16_t code) {
    float value;
    wb_decode(from, &code, 1, WB_ENCODING(WB_F32), &value, false);
    return value;
}

/* Every code comes back, and between two neighbours the nearer wins, or else the even one. */
static void test_narrow_float(const wb_encoding *to) {
    uint16_t sign = to->block_bytes == 1 ? 0x80 : 0x8000;
    for (uint16_t code = 0; code < sign; code++) {
        float value = value_of(to, code), next = value_of(to, code + 1);
        if (isnan(value)) {
            CHECK(isnan(value_of(to, code_of(to, value))));
            continue;
        }
        CHECK(code_of(to, value) == code && code_of(to, -value) == (code | sign));
        if (!isfinite(next))
            continue;
        float middle = value + (next - value) / 2;
        CHECK(code_of(to, nextafterf(middle, 0)) == code);
        CHECK(code_of(to, middle) == code + code % 2);
        CHECK(code_of(to, nextafterf(middle, INFINITY)) == code + 1);
    }
    CHECK(isnan(value_of(to, code_of(to, wb_f32_from_bits(0x7F800001)))));
    CHECK(isnan(value_of(to, code_of(to, wb_f32_from_bits(0xFFFFFFFF)))));
}

static void test_repacking(void) {
    const wb_encoding *f32 = WB_ENCODING(WB_F32);
    fill(values, MAX_VALUES, BELL, 1);
    CHECK_OK(wb_encode(WB_ENCODING(WB_Q4_K), values, MAX_BLOCKS, bytes, &err));
    uint8_t *repacked = output.end - (size_t)160 * MAX_BLOCKS;
    CHECK_OK(wb_repack_q4_k_soa(bytes, MAX_BLOCKS, repacked, &err));
    for (size_t block = 0; block < MAX_BLOCKS; block++)
        CHECK(memcmp(repacked + 160 * block, bytes + 144 * block + 16, 128) == 0);
    wb_decode(WB_ENCODING(WB_Q4_K), bytes, MAX_BLOCKS, f32, values, false);
    wb_decode(WB_ENCODING(WB_Q4_K_SOA), repacked, MAX_BLOCKS, f32, decoded, false);
    /* Terms below 2 and below 1, each rounded to eleven bits. */
    for (size_t i = 0; i < MAX_VALUES; i++)
        CHECK(fabsf(decoded[i] - values[i]) <= 3 * 0x1p-11f);
}

/* The last group's scale, and then its minimum, is a count of 2048: 31 fit in an f16, and 32 do
 * not. */
static void test_repacking_overflow(void) {
    for (size_t which = 0; which < 2; which++) {
        uint8_t block[144] = {0};
        wb_store_u16(block + 2 * which, wb_f32_to_f16(2048));
        block[7 + 4 * which] = 1 << 6;
        block[15] = (uint8_t)(15 << 4 * which);
        CHECK_OK(wb_repack_q4_k_soa(block, 1, bytes, &err));
        CHECK(wb_load_f16(bytes + 142 + 16 * which) == 31 * 2048);
        block[7 + 4 * which] = 2 << 6;
        block[15] = 0;
        CHECK(wb_repack_q4_k_soa(block, 1, bytes, &err) == WB_ERR_DATA);
        CHECK(strstr(err.message, "keep it as q4_k"));
    }
}

static void test_no_encoder(const wb_encoding *to) {
    CHECK(wb_encode(to, values, 1, bytes, &err) == WB_ERR_UNSUPPORTED);
    CHECK(strstr(err.message, to->name) && to->kind != WB_KIND_BLOCK);
}

int main(void) {
    input = guarded_new(ROOM);
    output = guarded_new(ROOM);
    for (const wb_encoding *to = wb_encodings; to < wb_encodings + WB_ENCODING_COUNT; to++) {
        if (!wb_can_encode(to)) {
            test_no_encoder(to);
            continue;
        }
        float limit = largest_accepted(to);
        test_tiers_agree(to, limit);
        EACH_TIER {
            test_refusals(to, limit);
            if (to->kind == WB_KIND_BLOCK)
                test_round_trips(to, limit);
            else if (to->block_bytes <= 2)
                test_narrow_float(to);
        }
    }
    wb_encoding_id searched[] = {WB_Q2_K, WB_Q3_K, WB_Q4_K, WB_Q5_K, WB_Q6_K, WB_IQ4_NL, WB_IQ4_XS};
    for (size_t i = 0; i < WB_COUNT(searched); i++)
        EACH_TIER test_tiny_values(WB_ENCODING(searched[i]));
    test_repacking();
    test_repacking_overflow();
    return 0;
}
