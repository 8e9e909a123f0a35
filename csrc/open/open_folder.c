#include "open/open_folder.h"

#include "base/text.h"
#include "open/formats.h"
#include "open/open_shards.h"
#include "open/side_files.h"
#include "open/tree.h"
#include "open/weight_files.h"

static wb_status find_weights(const wb_tree *tree, wb_arena *arena, const char *folder,
                              const char **out, wb_error *err) {
    wb_listing listing;
    wb_str config = {0};
    const char *name, *config_path = wb_path_join(arena, folder, wb_cstr("config.json"));
    WB_TRY(config_path ? wb_tree_list(tree, arena, folder, &listing, err) : wb_fail_memory(err));
    if (wb_weights_need_config(&listing) && !wb_tree_is_folder(tree, config_path))
        WB_TRY(wb_read_side_file_in(tree, arena, config_path, &config, err));
    if (wb_choose_weights(&listing, config, &name, err)) {
        wb_error_prefix(err, "%s", folder);
        return err->status;
    }
    if (!name)
        return wb_fail(err, WB_ERR_FORMAT, "%s: the folder holds no safetensors or other weights",
                       folder);
    *out = wb_path_join(arena, folder, wb_cstr(name));
    return *out ? WB_OK : wb_fail_memory(err);
}

static wb_str last_part(wb_str path) {
    while (wb_str_ends_with(path, "/") || wb_str_ends_with(path, "/."))
        path.size--;
    size_t start = path.size;
    while (start && path.data[start - 1] != '/')
        start--;
    return wb_str_after(path, start);
}

/* In the Hugging Face cache, a model lies in models--<owner>--<name>/snapshots/<commit>. */
static wb_str name_of(wb_str folder) {
    size_t snapshots = wb_str_find(folder, "/snapshots/");
    wb_str repository = last_part((wb_str){folder.data, snapshots == SIZE_MAX ? 0 : snapshots});
    wb_str name = last_part(folder);
    if (wb_glob_match(wb_cstr("models--*--*"), repository)) {
        repository = wb_str_after(repository, strlen("models--"));
        name = wb_str_after(repository, wb_str_find(repository, "--") + 2);
    }
    return wb_utf8_valid(name) ? name : wb_cstr("");
}

static wb_status open_contents(wb_arena *arena, const char *folder, const wb_open_options *options,
                               wb_model **model, wb_error *err) {
    const char *weights = NULL;
    WB_TRY(find_weights(options->tree, arena, folder, &weights, err));
    WB_TRY(wb_open_weights(weights, options, model, err));
    if (!wb_format_named((*model)->format)->is_bare)
        return WB_OK;
    (*model)->path = wb_arena_copy(&(*model)->arena, wb_cstr(folder));
    if (!(*model)->path)
        return wb_fail_memory(err);
    (*model)->folder_name = options->tree ? wb_cstr(wb_tree_model_name(options->tree))
                                          : name_of(wb_cstr((*model)->path));
    return wb_add_side_files(*model, folder, options, err);
}

wb_status wb_open_folder(const char *path, const wb_open_options *options, wb_model **out,
                         wb_error *err) {
    wb_arena arena = {0};
    wb_model *model = NULL;
    wb_status status = open_contents(&arena, path, options, &model, err);
    wb_arena_free(&arena);
    if (status)
        wb_model_release(model);
    else
        *out = model;
    return status;
}
