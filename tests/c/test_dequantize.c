/* Every layout of codes, on every tier and over any range, against one value at a time. */
#include <math.h>

#include "base/bytes.h"
#include "compute/dequantize.h"
#include "guard.h"
#include "tiers.h"

enum { MOST_VALUES = 200 * 448, RANGES = 12 };

static wb_error err;
static uint64_t seed;

typedef struct layout {
    wb_code_order order;
    unsigned bits;
    uint64_t rows, columns, group;
    bool zeros, biases, levels, scattered;
} layout;

/* What a layout's tensors hold. */
typedef struct parts {
    uint8_t codes[MOST_VALUES];
    float zeros[MOST_VALUES], scales[MOST_VALUES], biases[MOST_VALUES], levels[256];
    uint32_t groups[MOST_VALUES];
} parts;

static wb_tensor *wrap(const void *data, wb_encoding_id id, uint64_t count) {
    wb_tensor *tensor;
    wb_memory memory = {.data = data, .size = count * WB_ENCODING(id)->block_bytes};
    CHECK_OK(wb_tensor_wrap(memory, WB_ENCODING(id), 1, &count, &tensor, &err));
    return tensor;
}

static bool lies_across(layout how) {
    return how.order == WB_CODES_DOWN_COLUMNS || how.order == WB_CODES_INTERLEAVED;
}

static uint64_t packed_size(layout how) {
    if (how.order == WB_CODES_INTERLEAVED)
        return how.columns * wb_div_up(how.rows, 8) * 4;
    uint64_t unit = how.order == WB_CODES_DOWN_COLUMNS ? 32 : 8;
    return how.rows * wb_round_up(how.columns * how.bits, unit) / 8;
}

/* Where one bit of a code lies. */
static uint64_t place_of(layout how, uint64_t row, uint64_t column, unsigned bit) {
    static const unsigned nibble_of_row[8] = {0, 4, 1, 5, 2, 6, 3, 7};
    uint64_t in_stream = column * how.bits + bit;
    if (how.order == WB_CODES_INTERLEAVED)
        return (column * wb_div_up(how.rows, 8) + row / 8) * 32 + nibble_of_row[row % 8] * 4 + bit;
    if (how.order == WB_CODES_DOWN_COLUMNS)
        return (in_stream / 32 * how.rows + row) * 32 + in_stream % 32;
    return row * (packed_size(how) / how.rows * 8) +
           (how.order == WB_CODES_HIGH_FIRST ? in_stream ^ 4 : in_stream);
}

static void fill(layout how, parts *p, uint8_t *packed) {
    uint64_t groups = wb_div_up(how.columns, how.group);
    memset(packed, 0, packed_size(how));
    for (uint64_t i = 0; i < how.rows * how.columns; i++) {
        p->codes[i] = (uint8_t)(random_next(&seed) % (1u << how.bits));
        p->zeros[i] = how.zeros ? (float)(random_next(&seed) % (1u << how.bits)) : 0;
        p->scales[i] = roundf(random_unit(&seed) * 1000) / 4096;
        p->biases[i] = roundf(random_unit(&seed) * 1000) / 512;
        p->levels[i % 256] = random_unit(&seed);
        p->groups[i] = (uint32_t)(random_next(&seed) % groups);
        for (unsigned bit = 0; bit < how.bits; bit++) {
            uint64_t place = place_of(how, i / how.columns, i % how.columns, bit);
            packed[place / 8] |= (uint8_t)((p->codes[i] >> bit & 1) << place % 8);
        }
    }
}

static float expected(layout how, const parts *p, uint64_t index) {
    uint64_t row = index / how.columns, column = index % how.columns;
    uint64_t group = how.scattered ? p->groups[column] : column / how.group;
    uint64_t at =
        lies_across(how) ? group * how.rows + row : row * wb_div_up(how.columns, how.group) + group;
    float level = how.levels ? p->levels[p->codes[index]] : (float)p->codes[index];
    float value = (level - p->zeros[at]) * p->scales[at];
    return how.biases ? value + p->biases[at] : value;
}

/* A block type may give a zero of the other sign. */
static void check_ranges(layout how, const parts *p, const wb_tensor *tensor, guarded out) {
    for (int i = 0; i < RANGES; i++) {
        uint64_t first = i ? random_next(&seed) % tensor->size : 0;
        uint64_t longest = wb_min(tensor->size - first, i % 2 ? 100 : 5 * how.columns);
        uint64_t count = i ? 1 + random_next(&seed) % longest : tensor->size;
        float *values = (float *)out.end - count;
        CHECK_OK(wb_tensor_read(tensor, first, count, WB_ENCODING(WB_F32), values, NULL, &err));
        for (uint64_t j = 0; j < count; j++) {
            float wanted = expected(how, p, first + j);
            bool same = tensor->form.encoding->id == WB_F32
                            ? wb_load_u32(&wanted) == wb_load_u32(&values[j])
                            : wanted == values[j];
            CHECK_THAT(same, "order %d, %u bits as %s: value %d is %g, not %g", (int)how.order,
                       how.bits, tensor->form.encoding->name, (int)(first + j), values[j], wanted);
        }
    }
}

/* Gives the block type that was found to be exact. The codes end where readable memory does. */
static wb_encoding_id check_layout(layout how) {
    static parts p;
    static guarded in, out;
    if (!in.start) {
        in = guarded_new(2 * (size_t)MOST_VALUES);
        out = guarded_new(MOST_VALUES * sizeof(float));
    }
    uint8_t *packed = in.end - packed_size(how);
    uint64_t count = how.rows * wb_div_up(how.columns, how.group);
    fill(how, &p, packed);
    wb_tensor *made[] = {wrap(packed, WB_UINT8, packed_size(how)),
                         wrap(p.zeros, WB_F32, count),
                         wrap(p.scales, WB_F32, count),
                         wrap(p.biases, WB_F32, count),
                         wrap(p.levels, WB_F32, 1u << how.bits),
                         wrap(p.groups, WB_INT32, how.columns)};
    wb_quantized weight = {
        .form = {.ndim = 2, .shape = {how.rows, how.columns}},
        .matrices = 1,
        .rows = how.rows,
        .columns = how.columns,
        .codes = made[0],
        .order = how.order,
        .bits = how.bits,
        .levels = how.levels ? made[4] : NULL,
        .group_rows = 1,
        .group_columns = how.group,
        .group_of_column = how.scattered ? made[5] : NULL,
        .zeros = {how.zeros ? made[1] : NULL, lies_across(how)},
        .scales = {made[2], lies_across(how)},
        .biases = {how.biases ? made[3] : NULL, lies_across(how)},
    };
    const wb_encoding *types[2] = {WB_ENCODING(WB_F32)};
    EACH_TIER {
        CHECK_OK(wb_exact_block_type(&weight, &types[1], &err));
        for (size_t i = 0; i < (types[1] == types[0] ? 1 : 2); i++) {
            wb_tensor *tensor;
            CHECK_OK(wb_dequantize(wb_cstr("w"), &weight, types[i], &tensor, &err));
            check_ranges(how, &p, tensor, out);
            wb_tensor_release(tensor);
        }
    }
    for (size_t i = 0; i < WB_COUNT(made); i++)
        wb_tensor_release(made[i]);
    return types[1]->id;
}

static void test_streams(void) {
    for (unsigned bits = 1; bits <= 8; bits++) {
        wb_encoding_id centred = bits <= 3   ? WB_Q4_0
                                 : bits == 4 ? WB_Q5_0
                                 : bits < 8  ? WB_Q8_0
                                             : WB_F32;
        wb_encoding_id offset = bits <= 4 ? WB_Q4_1 : bits == 5 ? WB_Q5_1 : WB_F32;
        CHECK(check_layout((layout){WB_CODES_ALONG_ROWS, bits, 5, 192, 64, .biases = true}) ==
              offset);
        CHECK(check_layout((layout){WB_CODES_ALONG_ROWS, bits, 3, 101, 24, .zeros = true}) ==
              WB_F32);
        CHECK(check_layout((layout){WB_CODES_DOWN_COLUMNS, bits, 21, 672, 128, .zeros = true}) ==
              centred);
        CHECK(check_layout((layout){WB_CODES_DOWN_COLUMNS, bits, 7, 45, 32, .zeros = true}) ==
              WB_F32);
    }
}

static void test_interleaved(void) {
    CHECK(check_layout((layout){WB_CODES_INTERLEAVED, 4, 200, 96, 32, .zeros = true}) == WB_Q5_0);
    CHECK(check_layout((layout){WB_CODES_INTERLEAVED, 4, 43, 37, 16, .zeros = true}) == WB_F32);
}

static void test_levels(void) {
    CHECK(check_layout((layout){WB_CODES_HIGH_FIRST, 4, 1, 33001, 64, .levels = true}) == WB_F32);
    CHECK(check_layout((layout){WB_CODES_ALONG_ROWS, 4, 4, 96, 16, .levels = true}) == WB_F32);
    CHECK(check_layout((layout){WB_CODES_ALONG_ROWS, 8, 1, 700, 256, .levels = true,
                                .biases = true}) == WB_F32);
}

/* The tiers search short and long lists of groups differently. */
static void test_scattered(void) {
    static const uint64_t lengths[] = {1, 4, 10, 19, 200};
    for (size_t i = 0; i < WB_COUNT(lengths); i++) {
        layout how = {WB_CODES_DOWN_COLUMNS, 4, 18, 605, lengths[i], .zeros = true,
                      .scattered = true};
        CHECK(check_layout(how) == WB_F32);
    }
}

int main(void) {
    test_streams();
    test_interleaved();
    test_levels();
    test_scattered();
    return 0;
}
