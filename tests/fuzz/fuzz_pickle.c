/* A checkpoint's pickle without its archive, in which any change of length would be refused. */
#include "base/bytes.h"
#include "formats/pytorch/contents.h"
#include "fuzz.h"

enum { LARGEST_STORAGE = 1 << 12 };

/* The storage is allocated exactly, so that a stride that leaves it shows. */
static void explore_view(const wb_torch_view *view) {
    wb_tensor *tensor;
    wb_error err;
    void *bytes = calloc(view->storage_size, 1);
    wb_source *storage = wb_source_of_memory((wb_memory){bytes, view->storage_size, free, bytes});
    REQUIRE(storage);
    wb_source *data = wb_torch_view_source(view, storage);
    REQUIRE(wb_tensor_of_source(view->name, &view->form, data, &tensor, &err) == WB_OK);
    explore_tensor(tensor);
    wb_tensor_release(tensor);
    wb_source_release(storage);
}

static void explore_contents(const wb_object *root, size_t pickle_size) {
    wb_torch_contents contents = {0};
    wb_model *model;
    wb_error err;
    REQUIRE(wb_model_new(NULL, &model, &err) == WB_OK);
    if (succeeded(wb_torch_flatten(root, pickle_size, model, &contents, &err), &err)) {
        const wb_torch_view *views = (const wb_torch_view *)contents.views.data;
        for (size_t i = 0; i < wb_min(contents.views.size / sizeof *views, 8); i++)
            if (views[i].storage_size <= LARGEST_STORAGE)
                explore_view(&views[i]);
        explore_model(model);
        accepted_inputs++;
    }
    wb_buffer_free(&contents.views);
    wb_buffer_free(&contents.foreign);
    wb_model_release(model);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    wb_arena arena = {0};
    const wb_object *root;
    size_t used;
    wb_error err;
    wb_str bytes = {(const char *)data, size};
    if (succeeded(wb_pickle_parse(bytes, &arena, &root, &used, &err), &err))
        explore_contents(root, used);
    wb_arena_free(&arena);
    return 0;
}
