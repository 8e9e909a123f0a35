/* A caller's reader: several threads call it, its failures come back, and it is released once. */
#include <errno.h>
#include <stdatomic.h>
#include <string.h>

#include "check.h"

enum { COUNT = 1 << 21, DATA_AT = 128 };

/* A safetensors file that lies nowhere, whose element i is the number i. */
static char header[DATA_AT];
static const char *const paths[] = {"m/model.safetensors", "m/vocab.txt"};
static const char words[] = "some words";

typedef struct server {
    atomic_size_t bytes_read;
    int failure, releases;
} server;

static char byte_at(uint64_t offset) {
    if (offset < DATA_AT)
        return header[offset];
    uint64_t element = (offset - DATA_AT) / sizeof(float);
    float value = (float)element;
    return ((const char *)&value)[offset % sizeof(float)];
}

static int read_range(void *user, size_t index, uint64_t offset, size_t size, void *out,
                      char reason[WB_REASON_SIZE]) {
    server *self = user;
    if (self->failure) {
        snprintf(reason, WB_REASON_SIZE, "the line is down");
        return self->failure;
    }
    for (size_t i = 0; i < size; i++)
        ((char *)out)[i] = (char)(index ? words[offset + i] : byte_at(offset + i));
    atomic_fetch_add(&self->bytes_read, size);
    return 0;
}

static void release(void *user) {
    ((server *)user)->releases++;
}

static wb_model *open_model(server *source) {
    const uint64_t sizes[] = {DATA_AT + COUNT * sizeof(float), strlen(words)};
    wb_tree_reader reader = {"far:", NULL, paths, sizes, 2, read_range, NULL, release, source};
    wb_error err;
    wb_tree *tree;
    wb_model *model;
    header[0] = DATA_AT - 8;
    int used = 8 + snprintf(header + 8, DATA_AT - 8,
                            "{\"w\":{\"dtype\":\"F32\",\"shape\":[%d],\"data_offsets\":[0,%d]}}",
                            COUNT, 4 * COUNT);
    memset(header + used, ' ', (size_t)(DATA_AT - used));
    CHECK_OK(wb_tree_new(&reader, &tree, &err));
    CHECK(wb_open("n", &(wb_open_options){.tree = tree}, &model, &err) == WB_ERR_IO);
    CHECK(err.os_errno == ENOENT);
    CHECK_OK(wb_open("m", &(wb_open_options){.tree = tree}, &model, &err));
    wb_tree_release(tree);
    CHECK(strcmp(wb_model_path(model), "far:/m") == 0);
    CHECK(atomic_load(&source->bytes_read) < 1000);
    return model;
}

static void test_side_file(const wb_model *model) {
    wb_error err;
    wb_model *other;
    wb_str name = wb_cstr("vocab.txt");
    const wb_value *file = wb_model_lookup(model, WB_FILES, name);
    CHECK(file->data.size == 0 && file->count == strlen(words));
    CHECK_OK(wb_model_new(model, &other, &err));
    CHECK(wb_model_set(other, WB_FILES, wb_cstr("copy.txt"), file, &err) == WB_ERR_ARGUMENT);
    CHECK_OK(wb_model_fetch_file(model, name, &err));
    file = wb_model_lookup(other, WB_FILES, name);
    CHECK(file->data.size == strlen(words) && memcmp(file->data.data, words, strlen(words)) == 0);
    CHECK_OK(wb_model_fetch_files(model, &err));
    CHECK(wb_model_lookup(model, WB_FILES, name) == file);
    wb_model_release(other);
}

static void test_reading(const wb_tensor *tensor, server *source) {
    static float values[COUNT];
    const wb_encoding *f32 = wb_encoding_at(0);
    const wb_run run = {.threads = 4};
    wb_error err;
    source->failure = ECANCELED;
    CHECK(wb_tensor_read(tensor, 0, COUNT, f32, values, &run, &err) == WB_ERR_CANCELLED);
    source->failure = ENETDOWN;
    CHECK(wb_tensor_read(tensor, 0, COUNT, f32, values, &run, &err) == WB_ERR_IO);
    CHECK(err.os_errno == ENETDOWN);
    CHECK(strcmp(err.message, "far:/m/model.safetensors: the line is down") == 0);
    source->failure = 0;
    CHECK_OK(wb_tensor_read(tensor, 0, COUNT, f32, values, &run, &err));
    for (int i = 0; i < COUNT; i++)
        CHECK(values[i] == (float)i);
}

int main(void) {
    server source = {0};
    wb_model *model = open_model(&source);
    test_side_file(model);
    wb_tensor *tensor = wb_tensor_retain(wb_model_tensor(model, 0));
    wb_model_release(model);
    test_reading(tensor, &source);
    CHECK(source.releases == 0);
    wb_tensor_release(tensor);
    CHECK(source.releases == 1);
    return 0;
}
