#include "open/side_files.h"

#include "base/buffer.h"
#include "base/text.h"

#define TEMPLATES "additional_chat_templates"
#define MODULES "modules.json"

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

static wb_status add_if_side_file(wb_arena *arena, const char *folder, const char *name,
                                  wb_buffer *found, wb_error *err) {
    const char *path = name ? wb_path_join(arena, folder, wb_cstr(name)) : NULL;
    if (!path)
        return wb_fail_memory(err);
    if (wb_is_side_file(wb_cstr(name)) && !wb_path_is_folder(path))
        wb_buffer_put(found, &name, sizeof name);
    return wb_buffer_check(found, err);
}

static wb_status add_subfolder(wb_arena *arena, const char *folder, const char *subfolder,
                               wb_buffer *found, wb_error *err) {
    const char *path = wb_path_join(arena, folder, wb_cstr(subfolder));
    wb_listing listing = {0};
    if (!path)
        return wb_fail_memory(err);
    if (wb_path_is_folder(path))
        WB_TRY(wb_folder_list(arena, path, &listing, err));
    for (size_t i = 0; i < listing.count; i++) {
        const char *name = wb_path_join(arena, subfolder, wb_cstr(listing.names[i]));
        WB_TRY(add_if_side_file(arena, folder, name, found, err));
    }
    return WB_OK;
}

static wb_status find(wb_arena *arena, const char *folder, wb_buffer *found, wb_error *err) {
    wb_listing top;
    bool has_modules = false;
    WB_TRY(wb_folder_list(arena, folder, &top, err));
    for (size_t i = 0; i < top.count; i++)
        has_modules |= strcmp(top.names[i], MODULES) == 0;
    for (size_t i = 0; i < top.count; i++) {
        wb_str name = wb_cstr(top.names[i]);
        if (wb_str_is(name, TEMPLATES) || (has_modules && matches_any(module_folders, name)))
            WB_TRY(add_subfolder(arena, folder, name.data, found, err));
        else
            WB_TRY(add_if_side_file(arena, folder, name.data, found, err));
    }
    return WB_OK;
}

wb_status wb_list_side_files(wb_arena *arena, const char *folder, wb_listing *out, wb_error *err) {
    wb_buffer found = {0};
    wb_status status = find(arena, folder, &found, err);
    void *names = status ? NULL : wb_arena_copy(arena, wb_buffer_str(&found));
    *out = (wb_listing){names, found.size / sizeof(char *)};
    wb_buffer_free(&found);
    return status || names ? status : wb_fail_memory(err);
}
