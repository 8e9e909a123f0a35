#include "open/side_files.h"

#include "base/json.h"
#include "base/text.h"
#include "model/deferred.h"
#include "open/tree.h"

#define TEMPLATES "additional_chat_templates"
#define MODULES "modules.json"

enum { LARGEST_UNMAPPED = 1 << 20, LARGEST_SIDE_FILE = 1 << 30 };

/* ---- Which files they are ------------------------------------------------------------------- */

static const char *const side_files[] = {
    "config.json",
    "*_config.json",
    "tokenizer*.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "vocab.json",
    "vocab.txt",
    "merges.txt",
    "normalizer.json",
    "tekken.json",
    "chat_template.*",
    "*.model",
    "tokenizer.model.v[0-9]*",
    "*.spm",
    "*.tiktoken",
    "bpe.codes",
    "modeling_*.py",
    "configuration_*.py",
    "tokenization_*.py",
    MODULES,
    "config_sentence_transformers.json",
    NULL,
};

/* sentence-transformers keeps each stage after the transformer in a folder such as 1_Pooling.
 * A stage's own weights are small, and travel as bytes like its config. */
static const char *const module_folders[] = {"[0-9]_[A-Z]*", "[0-9][0-9]_[A-Z]*", NULL};
static const char *const module_weights[] = {"model.safetensors", "pytorch_model.bin", NULL};

/* These say what the tensors are. */
static const char *const tensor_configs[] = {"config.json", "*quant*_config.json",
                                             "adapter_config.json", NULL};

static bool matches_any(const char *const *patterns, wb_str name) {
    while (*patterns && !wb_glob_match(wb_cstr(*patterns), name))
        patterns++;
    return *patterns != NULL;
}

/* These are also the only paths that a stored model may create in a folder. */
bool wb_is_side_file(wb_str path) {
    size_t slash = wb_str_find(path, "/");
    wb_str name = slash == SIZE_MAX ? path : wb_str_after(path, slash + 1);
    if (!wb_path_is_inside(path) || !wb_path_is_plain_name(name) || name.data[0] == '.')
        return false;
    if (slash == SIZE_MAX)
        return matches_any(side_files, name);
    wb_str folder = {path.data, slash};
    if (wb_str_is(folder, TEMPLATES))
        return wb_str_ends_with(name, ".jinja");
    return matches_any(module_folders, folder) &&
           (matches_any(side_files, name) || matches_any(module_weights, name));
}

/* Without modules.json, a folder named like 1_Results is the user's own. */
static bool is_side_folder(const wb_listing *top, wb_str name) {
    if (!matches_any(module_folders, name))
        return wb_str_is(name, TEMPLATES);
    for (size_t i = 0; i < top->count; i++)
        if (strcmp(top->names[i], MODULES) == 0)
            return true;
    return false;
}

bool wb_is_side_file_of(const wb_listing *top, wb_str path) {
    size_t slash = wb_str_find(path, "/");
    return wb_is_side_file(path) &&
           (slash == SIZE_MAX || is_side_folder(top, (wb_str){path.data, slash}));
}

static wb_status add_if_side_file(const wb_tree *tree, wb_arena *arena, const char *folder,
                                  const char *name, wb_buffer *found, wb_error *err) {
    const char *path = name ? wb_path_join(arena, folder, wb_cstr(name)) : NULL;
    if (!path)
        return wb_fail_memory(err);
    if (wb_is_side_file(wb_cstr(name)) && !wb_tree_is_folder(tree, path))
        wb_buffer_put(found, &name, sizeof name);
    return wb_buffer_check(found, err);
}

static wb_status add_subfolder(const wb_tree *tree, wb_arena *arena, const char *folder,
                               const char *subfolder, wb_buffer *found, wb_error *err) {
    const char *path = wb_path_join(arena, folder, wb_cstr(subfolder));
    wb_listing listing = {0};
    if (!path)
        return wb_fail_memory(err);
    if (wb_tree_is_folder(tree, path))
        WB_TRY(wb_tree_list(tree, arena, path, &listing, err));
    for (size_t i = 0; i < listing.count; i++) {
        const char *name = wb_path_join(arena, subfolder, wb_cstr(listing.names[i]));
        WB_TRY(add_if_side_file(tree, arena, folder, name, found, err));
    }
    return WB_OK;
}

static wb_status find(const wb_tree *tree, wb_arena *arena, const char *folder, wb_buffer *found,
                      wb_error *err) {
    wb_listing top;
    WB_TRY(wb_tree_list(tree, arena, folder, &top, err));
    for (size_t i = 0; i < top.count; i++) {
        wb_str name = wb_cstr(top.names[i]);
        if (is_side_folder(&top, name))
            WB_TRY(add_subfolder(tree, arena, folder, name.data, found, err));
        else
            WB_TRY(add_if_side_file(tree, arena, folder, name.data, found, err));
    }
    return WB_OK;
}

static wb_status list(const wb_tree *tree, wb_arena *arena, const char *folder, wb_listing *out,
                      wb_error *err) {
    wb_buffer found = {0};
    wb_status status = find(tree, arena, folder, &found, err);
    void *names = status ? NULL : wb_arena_copy(arena, wb_buffer_str(&found));
    *out = (wb_listing){names, found.size / sizeof(char *)};
    wb_buffer_free(&found);
    return status || names ? status : wb_fail_memory(err);
}

wb_status wb_list_side_files(wb_arena *arena, const char *folder, wb_listing *out, wb_error *err) {
    return list(NULL, arena, folder, out, err);
}

/* ---- Reading them --------------------------------------------------------------------------- */

/* Small files are the ones that people edit in place, which would fault a mapping. */
static wb_status load(const wb_tree *tree, const char *path, bool map, wb_source **out,
                      wb_error *err) {
    wb_file_status info;
    wb_file *file;
    WB_TRY(wb_tree_open(tree, path, &file, err));
    wb_status status = wb_file_stat(file, &info, err);
    if (!status && info.size > LARGEST_SIDE_FILE &&
        !matches_any(module_weights, wb_cstr(wb_path_name(path))))
        status = wb_fail(err, WB_ERR_FORMAT, "larger than 1 GiB, the limit for such a file");
    if (status) {
        wb_file_close(file);
        return status;
    }
    return wb_tree_source(file, info.size, map && info.size > LARGEST_UNMAPPED, out, err);
}

static wb_status finish_reading(const char *path, wb_status status, wb_arena *arena, wb_str *bytes,
                                wb_error *err) {
    if (!status && wb_str_ends_with(wb_cstr(path), ".json"))
        status = wb_json_clean(bytes, arena, err);
    if (status)
        wb_error_prefix(err, "%s", path);
    return status;
}

wb_status wb_read_side_file_in(const wb_tree *tree, wb_arena *arena, const char *path, wb_str *out,
                               wb_error *err) {
    wb_source *source = NULL;
    wb_status status = load(tree, path, false, &source, err);
    if (!status) {
        char *bytes = wb_arena_alloc(arena, source->size + 1, 1);
        *out = (wb_str){bytes, source->size};
        status = bytes ? wb_source_read(source, 0, source->size, bytes, err) : wb_fail_memory(err);
    }
    wb_source_release(source);
    return finish_reading(path, status, arena, out, err);
}

wb_status wb_read_side_file(wb_arena *arena, const char *path, wb_str *out, wb_error *err) {
    return wb_read_side_file_in(NULL, arena, path, out, err);
}

static wb_status defer(wb_model *model, const wb_tree *tree, const char *path, wb_str name,
                       wb_error *err) {
    wb_source *source;
    if (load(tree, path, false, &source, err)) {
        wb_error_prefix(err, "%s", path);
        return err->status;
    }
    wb_status status = wb_model_defer_file(model, name, source, err);
    wb_source_release(source);
    if (!status && matches_any(tensor_configs, name))
        status = wb_model_fetch_file(model, name, err);
    return status;
}

static wb_status add_to_model(wb_model *model, const char *path, wb_str name, bool map,
                              wb_error *err) {
    wb_source *source = NULL;
    wb_str bytes = {0};
    wb_status status = load(NULL, path, map, &source, err);
    if (!status) {
        bytes = wb_source_str(source);
        status = wb_model_keep_source(model, source, err);
    }
    wb_source_release(source);
    WB_TRY(finish_reading(path, status, &model->arena, &bytes, err));
    return wb_model_link(model, WB_FILES, name, wb_value_from_text(WB_TYPE_BYTES, bytes), err);
}

wb_status wb_add_side_files(wb_model *model, const char *folder, const wb_open_options *options,
                            wb_error *err) {
    wb_listing listing;
    WB_TRY(list(options->tree, &model->arena, folder, &listing, err));
    for (size_t i = 0; i < listing.count; i++) {
        wb_str name = wb_cstr(listing.names[i]);
        const char *path = wb_path_join(&model->arena, folder, name);
        if (!path)
            return wb_fail_memory(err);
        if (wb_model_lookup(model, WB_FILES, name))
            continue;
        WB_TRY(options->tree ? defer(model, options->tree, path, name, err)
                             : add_to_model(model, path, name, !options->no_mmap, err));
    }
    return WB_OK;
}
