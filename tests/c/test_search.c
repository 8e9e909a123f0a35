/* The guided search and the factorisation: every tier against the scalar one. */
#include "base/bytes.h"
#include "codec/decode.h"
#include "codec/encode.h"
#include "codec/search.h"
#include "compute/guides.h"
#include "guard.h"
#include "inputs.h"
#include "tiers.h"

/* A whole batch of the widest tier, and one more row. The wider rows have two spans. */
enum { ROWS = 17, NARROW = 256, WIDE = 320, ROOM = ROWS * WIDE * sizeof(float) };

static uint64_t seed = 1;
static wb_error err;
static guarded input, output;
static float moments[WIDE * WIDE], decoded[ROWS * WIDE];
static uint8_t expected[ROOM];

/* Whole moments, or with a width of one their diagonal. */
static wb_guide load_guide(size_t columns, size_t width) {
    float squares[WIDE];
    for (size_t i = 0; i < columns; i++)
        squares[i] = moments[i * columns + i];
    wb_tensor *tensor = wrap_floats(width > 1 ? moments : squares, 2, (uint64_t[]){columns, width});
    wb_guide guide;
    CHECK_OK(
        wb_guide_load(&(wb_statistics){tensor, 1, columns, width, NULL}, 0, NULL, &guide, &err));
    wb_tensor_release(tensor);
    return guide;
}

static void check_same_guide(const wb_guide *expect, size_t width) {
    wb_guide found = load_guide(expect->runs * WB_RUN, width);
    size_t tiles = found.tiles ? wb_guide_tile_count(found.runs, found.segment_runs) : 0;
    CHECK(memcmp(found.order, expect->order, found.runs * sizeof(uint32_t)) == 0);
    for (size_t i = 0; i < found.runs * WB_RUN; i++)
        CHECK(found.weights[i] == expect->weights[i]);
    for (size_t i = 0; i < tiles * WB_TILE_SIZE; i++)
        CHECK(found.tiles[i] == expect->tiles[i]);
    wb_guide_free(&found);
}

/* The first row is ordinary. The others have groups that are huge, tiny, flat or zero. */
static void fill_row(float *row, size_t columns, bool is_awkward) {
    static const float sizes[] = {65504, 1, 0.02f, 1e-6f, 1e-20f, 1e-41f, 0};
    float size = 0.02f;
    for (size_t first = 0; first < columns; first += 16) {
        if (is_awkward && random_next(&seed) % 6 == 0)
            size = sizes[random_next(&seed) % WB_COUNT(sizes)];
        bool is_flat = is_awkward && random_next(&seed) % 4 == 0;
        for (size_t i = first; i < first + 16; i++)
            row[i] = is_flat ? size : size * (random_unit(&seed) + random_unit(&seed)) / 2;
    }
}

/* Rows repeat, so that the scalar tier need only encode the first few. Both buffers end at a guard
 * page. */
static void test_tiers_agree(const wb_encoding *to, const wb_guide *guide, size_t distinct) {
    size_t columns = guide->runs * WB_RUN, blocks = columns / to->block_elements;
    size_t row_bytes = blocks * to->block_bytes;
    float *values = (float *)input.end - ROWS * columns;
    uint8_t *out = output.end - ROWS * row_bytes;
    CHECK(distinct > 0);
    for (size_t row = 0; row < distinct; row++)
        fill_row(values + row * columns, columns, row > 0);
    for (size_t i = distinct * columns; i < ROWS * columns; i++)
        values[i] = values[i - distinct * columns];
    wb_cpu_use(WB_TIER_SCALAR);
    CHECK_OK(wb_encode_rows(to, guide, values, distinct, expected, NULL, &err));
    wb_decode(to, expected, distinct * blocks, WB_ENCODING(WB_F32), decoded, false);
    for (size_t i = 0; i < distinct * columns; i++)
        CHECK_THAT(isfinite(decoded[i]), "%s made %g of %g", to->name, decoded[i], values[i]);

    EACH_TIER {
        memset(out, 0xA5, ROWS * row_bytes);
        CHECK_OK(wb_encode_rows(to, guide, values, ROWS, out, NULL, &err));
        for (size_t row = 0; row < ROWS; row++)
            CHECK_THAT(
                !memcmp(out + row * row_bytes, expected + row % distinct * row_bytes, row_bytes),
                "%s: row %zu of %s", wb_isa(), row, to->name);
    }
}

static void test_guide(size_t columns, size_t width, size_t distinct) {
    fill_moments(&seed, columns, 12, moments);
    wb_cpu_use(WB_TIER_SCALAR);
    wb_guide guide = load_guide(columns, width);
    EACH_TIER check_same_guide(&guide, width);
    for (const wb_encoding *to = wb_encodings; to < wb_encodings + WB_ENCODING_COUNT; to++)
        if (wb_search_of(to) && columns % to->block_elements == 0)
            test_tiers_agree(to, &guide, distinct);
    wb_guide_free(&guide);
}

int main(void) {
    input = guarded_new(ROOM);
    output = guarded_new(ROOM);
    size_t distinct = getenv("WEIGHTBOX_ISA") ? 2 : ROWS; /* emulators are slow */
    test_guide(NARROW, 1, distinct);
    test_guide(NARROW, NARROW, distinct);
    test_guide(WIDE, WIDE, distinct);
    return 0;
}
