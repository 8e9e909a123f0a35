/* Lazy views against the same rearrangements done index by index, and what they cost to read. */
#include <math.h>
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/bytes.h"
#include "check.h"
#include "compute/update.h"
#include "compute/views.h"
#include "model/stream.h"

static wb_error err;
static uint64_t seed = 12;

static uint64_t below(uint64_t limit) {
    CHECK(limit > 0);
    return random_next(&seed) % limit;
}

/* ---- A source that is read in large units, and counts what it is asked for ------------------ */

static atomic_size_t bytes_read, now_loaded, most_loaded;
static void (*during_read)(void);

static wb_status read_counted(const wb_source *source, uint64_t offset, size_t size, void *out,
                              wb_error *error) {
    CHECK(atomic_load(&source->loaded));
    if (during_read)
        during_read();
    atomic_fetch_add(&bytes_read, size);
    return wb_source_read(source->inputs[0]->streams[WB_STREAM_DATA], offset, size, out, error);
}

static wb_status load_counted(const wb_source *source, const wb_run *run, void **out,
                              wb_error *error) {
    (void)source, (void)run, (void)error;
    size_t now = atomic_fetch_add(&now_loaded, 1) + 1;
    atomic_store(&most_loaded, wb_max(now, atomic_load(&most_loaded)));
    *out = &now_loaded;
    return WB_OK;
}

static void unload_counted(void *loaded) {
    atomic_fetch_sub((atomic_size_t *)loaded, 1);
}

/* Takes over the tensor. */
static wb_tensor *coarse(wb_tensor *tensor, size_t unit) {
    static const wb_source_ops ops = {
        .load = load_counted, .unload = unload_counted, .read = read_counted};
    wb_source *source = wb_source_new(sizeof *source, &ops, wb_tensor_nbytes(tensor));
    CHECK(source);
    source->unit = unit;
    source->loaded_size = 1 << 30;
    source->inputs[0] = tensor;
    CHECK_OK(wb_tensor_of_source(tensor->name, &tensor->form, source, &tensor, &err));
    return tensor;
}

/* ---- The reference -------------------------------------------------------------------------- */

static wb_tensor *random_tensor(wb_encoding_id id, int ndim, const uint64_t *shape) {
    size_t size = 1;
    for (int axis = 0; axis < ndim; axis++)
        size *= shape[axis];
    float *values = malloc(size * sizeof *values + 1);
    for (size_t i = 0; i < size; i++)
        values[i] = random_unit(&seed);
    wb_tensor *floats, *encoded, *loaded;
    CHECK_OK(wb_tensor_wrap((wb_memory){values, size * sizeof *values, free, values},
                            WB_ENCODING(WB_F32), ndim, shape, &floats, &err));
    CHECK_OK(wb_tensor_encode(floats, WB_ENCODING(id), NULL, &encoded, &err));
    CHECK_OK(wb_tensor_load(encoded, NULL, &loaded, &err));
    wb_tensor_release(floats);
    wb_tensor_release(encoded);
    return loaded;
}

static float *values_of(const wb_tensor *tensor) {
    wb_error error;
    float *values = malloc(tensor->size * sizeof *values + 1);
    wb_status status =
        wb_tensor_read(tensor, 0, tensor->size, WB_ENCODING(WB_F32), values, NULL, &error);
    CHECK_THAT(status == WB_OK, "%s", error.message);
    return values;
}

static void unravel(const wb_form *form, uint64_t position, uint64_t *index) {
    for (int axis = form->ndim - 1; axis >= 0; axis--) {
        index[axis] = position % form->shape[axis];
        position /= form->shape[axis];
    }
}

static uint64_t ravel(const wb_form *form, const uint64_t *index) {
    uint64_t position = 0;
    for (int axis = 0; axis < form->ndim; axis++)
        position = position * form->shape[axis] + index[axis];
    return position;
}

typedef enum view_kind { PERMUTE, SLICE, TAKE, CONCAT, KIND_COUNT } view_kind;

/* A concatenation is of the tensor, its slice, and the tensor again. */
typedef struct view {
    view_kind kind;
    int axis, axes[WB_MAX_RANK];
    uint64_t first, count, rows[7];
} view;

static view random_view(const wb_form *form) {
    view how = {.kind = (view_kind)below(KIND_COUNT), .axis = (int)below((uint64_t)form->ndim)};
    uint64_t length = form->shape[how.axis], step = length % 32 == 0 && below(2) ? 32 : 1;
    how.first = below(length / step) * step;
    how.count = (1 + below((length - how.first) / step)) * step;
    for (int i = 0; i < form->ndim; i++) {
        uint64_t other = below((uint64_t)i + 1);
        how.axes[i] = how.axes[other];
        how.axes[other] = i;
    }
    for (size_t i = 0; i < WB_COUNT(how.rows); i++)
        how.rows[i] = (i && below(2) ? how.rows[i - 1] + 1 : below(1000)) % form->shape[0];
    return how;
}

static wb_tensor *make_view(const wb_tensor *tensor, const view *how) {
    wb_tensor *result, *part;
    if (how->kind == PERMUTE)
        CHECK_OK(wb_tensor_permute(tensor, how->axes, &result, &err));
    else if (how->kind == TAKE)
        CHECK_OK(wb_tensor_take_rows(tensor, how->rows, WB_COUNT(how->rows), &result, &err));
    else
        CHECK_OK(wb_tensor_slice(tensor, how->axis, how->first, how->count, &result, &err));
    if (how->kind != CONCAT)
        return result;
    part = result;
    CHECK_OK(wb_tensor_concat((const wb_tensor *[]){tensor, part, tensor}, 3,
                              how->axis - tensor->form.ndim, &result, &err));
    wb_tensor_release(part);
    return result;
}

static uint64_t origin_of(const view *how, const wb_form *before, const wb_form *after,
                          uint64_t position) {
    uint64_t to[WB_MAX_RANK] = {0}, from[WB_MAX_RANK] = {0}, length = before->shape[how->axis];
    unravel(after, position, to);
    for (int axis = 0; axis < after->ndim; axis++)
        from[how->kind == PERMUTE ? how->axes[axis] : axis] = to[axis];
    uint64_t *along = &from[how->axis];
    if (how->kind == TAKE)
        from[0] = how->rows[to[0]];
    else if (how->kind == SLICE)
        *along += how->first;
    else if (how->kind == CONCAT && *along >= length + how->count)
        *along -= length + how->count;
    else if (how->kind == CONCAT && *along >= length)
        *along = *along - length + how->first;
    return ravel(before, from);
}

static void check_view(const wb_tensor *before, const wb_tensor *after, const view *how) {
    float *input = values_of(before), *output = values_of(after);
    for (uint64_t i = 0; i < after->size; i++)
        CHECK_THAT(output[i] == input[origin_of(how, &before->form, &after->form, i)],
                   "kind %d of %s", how->kind, wb_form_shape_text(&before->form).text);
    uint64_t first = below(after->size), count = below(after->size - first) + 1;
    float *part = malloc(count * sizeof *part);
    CHECK_OK(wb_tensor_read(after, first, count, WB_ENCODING(WB_F32), part, NULL, &err));
    CHECK(memcmp(part, output + first, count * sizeof *part) == 0);
    free(part);
    free(input);
    free(output);
}

static void test_chains_of_views(void) {
    static const wb_encoding_id ids[] = {WB_F32, WB_BF16, WB_FP8_E4M3, WB_F64, WB_Q4_0, WB_DQ8};
    for (int round = 0; round < 300; round++) {
        int ndim = 1 + (int)below(4);
        uint64_t shape[4];
        for (int axis = 0; axis < ndim; axis++)
            shape[axis] = axis == ndim - 1 ? 32 + 32 * below(5) : 1 + below(ndim == 2 ? 150 : 5);
        wb_encoding_id id = ids[below(WB_COUNT(ids))];
        wb_tensor *tensor = random_tensor(id, ndim, shape);
        if (id != WB_DQ8 && below(2))
            tensor = coarse(tensor, 1 + below(5000));
        for (int depth = 0; depth < 3; depth++) {
            view how = random_view(&tensor->form);
            wb_tensor *next = make_view(tensor, &how);
            check_view(tensor, next, &how);
            wb_tensor_release(tensor);
            tensor = next;
        }
        CHECK(now_loaded == 0);
        wb_tensor_release(tensor);
    }
}

static wb_encoding_id encoding_after(const wb_tensor *tensor, view how) {
    wb_tensor *result = make_view(tensor, &how);
    wb_encoding_id id = result->form.encoding->id;
    wb_tensor_release(result);
    return id;
}

static void test_blocks_move_undecoded(void) {
    wb_tensor *blocks = random_tensor(WB_Q4_0, 3, (uint64_t[]){3, 32, 64}), *once, *named, *twice;
    CHECK(encoding_after(blocks, (view){PERMUTE, .axes = {1, 0, 2}}) == WB_Q4_0);
    CHECK(encoding_after(blocks, (view){PERMUTE, .axes = {0, 2, 1}}) == WB_F32);
    CHECK(encoding_after(blocks, (view){CONCAT, 2, .first = 32, .count = 32}) == WB_Q4_0);
    CHECK(encoding_after(blocks, (view){CONCAT, 2, .first = 16, .count = 32}) == WB_F32);
    CHECK_OK(wb_tensor_permute(blocks, (int[]){0, 2, 1}, &once, &err));
    CHECK_OK(wb_tensor_rename(once, wb_cstr("w"), &named, &err));
    CHECK_OK(wb_tensor_permute(named, (int[]){0, 2, 1}, &twice, &err));
    CHECK(wb_tensor_same_storage(blocks, twice) && twice->name.size == 1);
    CHECK(wb_tensor_permute(blocks, (int[]){0, 1, 1}, &twice, &err) == WB_ERR_ARGUMENT);
    CHECK(wb_tensor_slice(blocks, 3, 0, 1, &twice, &err) == WB_ERR_ARGUMENT);
    CHECK(wb_tensor_slice(blocks, 0, 2, 2, &twice, &err) == WB_ERR_ARGUMENT);
    CHECK(wb_tensor_concat((const wb_tensor *[]){blocks, once}, 2, 0, &twice, &err));
    wb_tensor_release(blocks);
    wb_tensor_release(once);
    wb_tensor_release(named);
    wb_tensor_release(twice);
}

/* An expert without an update stands for itself in both companions. */
static void test_companions_of_a_stack(void) {
    uint64_t shape[] = {1, 40};
    wb_tensor *base = random_tensor(WB_BF16, 2, shape), *change = random_tensor(WB_F32, 2, shape);
    wb_tensor *merged, *stack, *doubled;
    wb_op add = {.kind = WB_OP_ADD, .a = change, .scale = 0.01};
    CHECK_OK(wb_tensor_update(base, &add, &merged, &err));
    CHECK_OK(wb_tensor_concat((const wb_tensor *[]){base, merged}, 2, 0, &stack, &err));
    CHECK_OK(wb_tensor_map(stack, WB_MAP_MULTIPLY, 2, &doubled, &err));
    CHECK(stack->form.encoding->id == WB_BF16);
    const wb_tensor *all[] = {base, change, doubled->unrounded, doubled->unadapted};
    float *values[WB_COUNT(all)];
    for (size_t i = 0; i < WB_COUNT(all); i++)
        values[i] = values_of(all[i]);
    for (size_t i = 0; i < 80; i++) {
        float before = values[0][i % 40], after = before + 0.01f * values[1][i % 40];
        CHECK(values[2][i] == 2 * (i < 40 ? before : after) && values[3][i] == 2 * before);
    }
    wb_tensor *made[] = {base, change, merged, stack, doubled};
    for (size_t i = 0; i < WB_COUNT(made); i++)
        wb_tensor_release(made[i]);
    for (size_t i = 0; i < WB_COUNT(values); i++)
        free(values[i]);
}

static void test_maps(void) {
    wb_tensor *input = random_tensor(WB_F16, 1, (uint64_t[]){99}), *shifted, *raised, *back;
    CHECK_OK(wb_tensor_map(input, WB_MAP_ADD, 1, &shifted, &err));
    CHECK_OK(wb_tensor_map(shifted, WB_MAP_NEGATED_EXP, 0, &raised, &err));
    CHECK_OK(wb_tensor_map(raised, WB_MAP_LOG_OF_NEGATED, 0, &back, &err));
    float *x = values_of(input), *y = values_of(raised), *z = values_of(back);
    for (size_t i = 0; i < 99; i++)
        CHECK(fabsf(y[i] + expf(x[i] + 1)) < 1e-6f && fabsf(z[i] - x[i] - 1) < 1e-6f);
    wb_tensor_release(back);
    CHECK_OK(wb_tensor_map(shifted, WB_MAP_LOG_OF_NEGATED, 0, &back, &err));
    CHECK(wb_tensor_read(back, 0, 99, WB_ENCODING(WB_F32), z, NULL, &err) == WB_ERR_ARGUMENT);
    wb_tensor *made[] = {input, shifted, raised, back};
    for (size_t i = 0; i < WB_COUNT(made); i++)
        wb_tensor_release(made[i]);
    free(x);
    free(y);
    free(z);
}

/* ---- Costs ---------------------------------------------------------------------------------- */

static wb_tensor *transposed_stack(void) {
    wb_tensor *stack = coarse(random_tensor(WB_F32, 3, (uint64_t[]){4, 256, 512}), 1 << 18), *out;
    CHECK_OK(wb_tensor_permute(stack, (int[]){0, 2, 1}, &out, &err));
    wb_tensor_release(stack);
    return out;
}

static void test_coarse_inputs_are_read_once_and_one_at_a_time(void) {
    wb_tensor *stack = transposed_stack(), *other = transposed_stack(), *expert;
    CHECK_OK(wb_tensor_slice(stack, 0, 2, 1, &expert, &err));
    wb_placement placements[] = {{.tensor = stack}, {.tensor = other}, {.tensor = expert}};
    bytes_read = most_loaded = 0;
    CHECK_OK(wb_stream_tensors(placements, 3, NULL, &(wb_run){.threads = 1}, &err));
    CHECK(bytes_read == 2 * wb_tensor_nbytes(stack) + wb_tensor_nbytes(expert));
    CHECK(most_loaded == 1 && now_loaded == 0);
    wb_tensor_release(stack);
    wb_tensor_release(other);
    wb_tensor_release(expert);
}

/* Each round has the last one's result as an input twice. */
static void test_shared_inputs_are_prepared_once(void) {
    wb_tensor *tensor = random_tensor(WB_F32, 1, (uint64_t[]){2}), *halves[2];
    float *before = values_of(tensor);
    for (int round = 0; round < 101; round++) {
        CHECK_OK(wb_tensor_slice(tensor, 0, 1, 1, &halves[0], &err));
        CHECK_OK(wb_tensor_slice(tensor, 0, 0, 1, &halves[1], &err));
        wb_tensor_release(tensor);
        CHECK_OK(wb_tensor_concat((const wb_tensor *const *)halves, 2, 0, &tensor, &err));
        wb_tensor_release(halves[0]);
        wb_tensor_release(halves[1]);
    }
    float *after = values_of(tensor);
    CHECK(after[0] == before[1] && after[1] == before[0]);
    wb_tensor_release(tensor);
    free(before);
    free(after);
}

static wb_tensor *shared;
static float *expected;

static void read_shared(void) {
    float *values = values_of(shared);
    CHECK(memcmp(values, expected, wb_tensor_nbytes(shared)) == 0);
    free(values);
}

static void *read_often(void *unused) {
    for (int round = 0; round < 20; round++)
        read_shared();
    return unused;
}

/* The child finds a chunk that was started, and that nobody will finish for it. */
static void read_in_child(void) {
    int status;
    during_read = NULL;
    pid_t child = fork();
    if (child == 0) {
        read_shared();
        _exit(0);
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void test_readers_at_once(void) {
    pthread_t threads[3];
    shared = transposed_stack();
    expected = values_of(shared);
    float first;
    during_read = read_in_child;
    CHECK_OK(wb_tensor_read(shared, 0, 1, WB_ENCODING(WB_F32), &first, NULL, &err));
    CHECK(first == expected[0] && !during_read);
    for (size_t i = 0; i < WB_COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, read_often, NULL) == 0);
    for (size_t i = 0; i < WB_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
    CHECK(now_loaded == 0);
    wb_tensor_release(shared);
    free(expected);
}

int main(void) {
    test_chains_of_views();
    test_blocks_move_undecoded();
    test_companions_of_a_stack();
    test_maps();
    test_coarse_inputs_are_read_once_and_one_at_a_time();
    test_shared_inputs_are_prepared_once();
    test_readers_at_once();
    return 0;
}
