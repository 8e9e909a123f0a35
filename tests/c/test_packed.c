/* Any range of a packed form equals that part of the whole, whether its bytes are in memory or are
 * computed. The Python tests check the whole against outside references. */
#include "base/bytes.h"
#include "check.h"
#include "codec/decode.h"
#include "model/packed.h"

enum { ROWS = 60, COLUMNS = 1003, SIZE = ROWS * COLUMNS };

static uint64_t seed = 1;
static wb_error err;

/* Exactly as large as asked, so that a sanitizer sees any overrun. */
static void *allocate(size_t size) {
    void *block = malloc(size ? size : 1);
    CHECK(block);
    return block;
}

static size_t random_length(size_t left) {
    return wb_min(left, random_next(&seed) % (random_next(&seed) % 2 ? 40 : 10000));
}

static void check_narrowed(const wb_tensor *tensor, size_t first, size_t count, const float *values,
                           const wb_encoding *as) {
    uint16_t *found = allocate(2 * count), *expected = allocate(2 * count);
    wb_decode(WB_ENCODING(WB_F32), values, count, as, expected, false);
    CHECK_OK(wb_tensor_read(tensor, first, count, as, found, NULL, &err));
    CHECK_THAT(memcmp(found, expected, 2 * count) == 0, "%s as %s: %zu from %zu",
               tensor->form.encoding->name, as->name, count, first);
    free(found);
    free(expected);
}

static void check_values(const wb_tensor *tensor, const float *expected) {
    for (int round = 0; round < 200; round++) {
        size_t first = round ? random_next(&seed) % tensor->size : 0;
        size_t count = round ? random_length(tensor->size - first) : tensor->size;
        float *found = allocate(count * sizeof *found);
        CHECK_OK(wb_tensor_read(tensor, first, count, WB_ENCODING(WB_F32), found, NULL, &err));
        CHECK_THAT(memcmp(found, expected + first, count * sizeof *found) == 0, "%s: %zu from %zu",
                   tensor->form.encoding->name, count, first);
        check_narrowed(tensor, first, count, found, WB_ENCODING(round % 2 ? WB_F16 : WB_BF16));
        free(found);
    }
}

static void check_bytes(const wb_tensor *tensor, wb_stream stream, wb_str expected) {
    for (int round = 0; round < 200; round++) {
        size_t offset = random_next(&seed) % (round < 20 ? 8 : expected.size);
        size_t size = random_length(expected.size - offset);
        char *found = allocate(size);
        CHECK_OK(wb_tensor_read_bytes(tensor, stream, offset, size, found, NULL, &err));
        CHECK_THAT(memcmp(found, expected.data + offset, size) == 0, "%s: %zu bytes from %zu",
                   tensor->form.encoding->name, size, offset);
        free(found);
    }
}

static wb_tensor *wrap(const float *values) {
    wb_tensor *tensor;
    CHECK_OK(wb_tensor_wrap((wb_memory){values, SIZE * sizeof *values, NULL, NULL},
                            WB_ENCODING(WB_F32), 2, (uint64_t[]){ROWS, COLUMNS}, &tensor, &err));
    return tensor;
}

static void test_encoder(const float *values, wb_encoding_id id, bool residual) {
    static float decoded[SIZE];
    wb_tensor *input = wrap(values), *lazy, *loaded;
    wb_encode_options options = {.residual = residual, .prune = true};
    CHECK_OK(wb_tensor_encode(input, WB_ENCODING(id), &options, &lazy, &err));
    CHECK_OK(wb_tensor_load(lazy, NULL, &loaded, &err));
    CHECK_OK(wb_tensor_read(loaded, 0, SIZE, WB_ENCODING(WB_F32), decoded, NULL, &err));
    check_values(loaded, decoded);
    check_values(lazy, decoded);
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
        if (loaded->streams[stream])
            check_bytes(lazy, (wb_stream)stream, wb_source_str(loaded->streams[stream]));
    wb_tensor_release(input);
    wb_tensor_release(lazy);
    wb_tensor_release(loaded);
}

static void test_input_that_changes_is_an_error(float *values) {
    static float decoded[SIZE];
    wb_tensor *input = wrap(values), *lazy;
    CHECK_OK(wb_tensor_encode(input, WB_ENCODING(WB_BITMASK), NULL, &lazy, &err));
    values[SIZE / 2] = values[SIZE / 2] == 0 ? 1 : 0;
    CHECK(wb_tensor_read(lazy, 0, SIZE, WB_ENCODING(WB_F32), decoded, NULL, &err) ==
          WB_ERR_ARGUMENT);
    wb_tensor_release(input);
    wb_tensor_release(lazy);
}

static wb_status read_parent(const wb_source *source, uint64_t offset, size_t size, void *out,
                             wb_error *error) {
    return wb_source_read(source->parent, offset, size, out, error);
}

static void check_layout(wb_form form, const void *bytes, size_t size, const float *expected) {
    static const wb_source_ops ops = {.read = read_parent};
    wb_source *sources[] = {wb_source_of_memory((wb_memory){bytes, size, NULL, NULL}),
                            wb_source_new(sizeof(wb_source), &ops, size)};
    CHECK(sources[0] && sources[1]);
    sources[1]->parent = wb_source_retain(sources[0]);
    for (size_t i = 0; i < WB_COUNT(sources); i++) {
        wb_tensor *tensor, *plain;
        CHECK_OK(wb_tensor_of_source(wb_cstr("w"), &form, sources[i], &tensor, &err));
        CHECK_OK(wb_packed_expand(tensor, &plain, &err));
        check_values(tensor, expected);
        check_bytes(plain, WB_STREAM_DATA, (wb_str){(const char *)expected, SIZE * sizeof(float)});
        wb_tensor_release(tensor);
        wb_tensor_release(plain);
    }
}

static wb_form matrix_form(wb_encoding_id id, wb_layout layout) {
    return (wb_form){
        .encoding = WB_ENCODING(id), .ndim = 2, .shape = {ROWS, COLUMNS}, .layout = layout};
}

static void test_columns_and_tiles(const float *values) {
    enum { HEIGHT = 32, WIDTH = 16, ACROSS = COLUMNS / WIDTH + 1, DOWN = ROWS / HEIGHT + 1 };
    static float columns[COLUMNS][ROWS], tiles[DOWN][ACROSS][HEIGHT][WIDTH];
    for (size_t r = 0; r < ROWS; r++)
        for (size_t c = 0; c < COLUMNS; c++)
            columns[c][r] = tiles[r / HEIGHT][c / WIDTH][r % HEIGHT][c % WIDTH] =
                values[r * COLUMNS + c];
    check_layout(matrix_form(WB_F32, WB_COL_MAJOR), columns, sizeof columns, values);
    check_layout(matrix_form(WB_F32, WB_TILE_32X16), tiles, sizeof tiles, values);
}

static void test_padded_rows(void) {
    enum { BLOCKS = COLUMNS / 256 + 1 };
    static uint8_t bytes[ROWS][BLOCKS * 160];
    static float row[BLOCKS * 256], expected[SIZE];
    random_fill(&seed, bytes, sizeof bytes);
    for (size_t r = 0; r < ROWS; r++) {
        for (size_t i = 0; i < sizeof bytes[r]; i++)
            bytes[r][i] &= 0xBF; /* so that no scale is NaN */
        wb_decode(WB_ENCODING(WB_Q4_K_SOA), bytes[r], BLOCKS, WB_ENCODING(WB_F32), row, false);
        memcpy(expected + r * COLUMNS, row, COLUMNS * sizeof *row);
    }
    check_layout(matrix_form(WB_Q4_K_SOA, WB_PADDED_ROWS), bytes, sizeof bytes, expected);
}

int main(void) {
    static const wb_encoding_id ids[] = {WB_DQ4,     WB_DQ8,     WB_DQT,
                                         WB_TERNARY, WB_BITMASK, WB_SPARSE_2_4};
    static float values[SIZE];
    for (size_t i = 0; i < SIZE; i++) /* with runs of zeros longer than a piece */
        values[i] = i / 9000 % 2 && random_next(&seed) % 4 ? random_unit(&seed) : 0;
    for (size_t i = 0; i < WB_COUNT(ids); i++)
        for (int residual = 0; residual < 2; residual++)
            test_encoder(values, ids[i], residual);
    test_columns_and_tiles(values);
    test_padded_rows();
    test_input_that_changes_is_an_error(values);
    return 0;
}
