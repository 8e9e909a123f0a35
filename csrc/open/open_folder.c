/* A Hugging Face folder as one model: its weights, with its config and tokenizer files. */
#include "base/bytes.h"
#include "base/text.h"
#include "open/names.h"
#include "open/open.h"
#include "open/side_files.h"
#include "os/path.h"

/* How many names match, a set of shards counting once; `*first` gets the first of them. */
static size_t find_matches(const wb_listing *listing, const char *pattern, const char **first) {
    size_t count = 0;
    wb_shard_name previous = {0};
    for (size_t i = 0; i < listing->count; i++) {
        const char *name = listing->names[i];
        wb_shard_name shard = wb_shard_name_parse(name);
        if (name[0] == '.' || !wb_glob_match(wb_cstr(pattern), wb_cstr(name)) ||
            (shard.count && shard.count == previous.count &&
             wb_str_equal(shard.stem, previous.stem)))
            continue;
        if (!count++)
            *first = name;
        previous = shard;
    }
    return count;
}

/* The first two are in the order in which transformers looks. */
static wb_status find_weights(const char *folder, const wb_listing *listing, const char **out,
                              wb_error *err) {
    static const char *const patterns[] = {WB_FOLDER_WEIGHTS,
                                           WB_FOLDER_WEIGHTS WB_INDEX_SUFFIX,
                                           "*.safetensors" WB_INDEX_SUFFIX,
                                           "*.safetensors",
                                           "*.hk" WB_INDEX_SUFFIX,
                                           "*.hk",
                                           "*.gguf",
                                           "*.p64"};
    for (size_t i = 0; i < WB_COUNT(patterns); i++) {
        size_t count = find_matches(listing, patterns[i], out);
        if (count > 1)
            return wb_fail(err, WB_ERR_FORMAT, "%s: %zu models match %s: open one, such as %s",
                           folder, count, patterns[i], *out);
        if (count)
            return WB_OK;
    }
    if (find_matches(listing, "*.bin", out) || find_matches(listing, "*.pt*", out))
        return wb_fail(err, WB_ERR_FORMAT,
                       "%s: its weights are a pickle checkpoint (%s), which is never unpickled: "
                       "load the model and save it as safetensors",
                       folder, *out);
    return wb_fail(err, WB_ERR_FORMAT, "%s: the folder holds no safetensors weights", folder);
}

static wb_status add_side_files(wb_model *model, wb_arena *arena, const wb_open_options *options,
                                wb_error *err) {
    wb_listing listing;
    WB_TRY(wb_list_side_files(arena, model->path, &listing, err));
    for (size_t i = 0; i < listing.count; i++) {
        wb_str name = wb_cstr(listing.names[i]), bytes;
        if (wb_model_lookup(model, WB_FILES, name))
            continue;
        const char *path = wb_path_join(arena, model->path, name);
        name.data = wb_arena_copy(&model->arena, name);
        if (!path || !name.data)
            return wb_fail_memory(err);
        WB_TRY(wb_load_side_file(model, path, options, &bytes, err));
        WB_TRY(wb_model_link(model, WB_FILES, name, wb_value_from_text(WB_TYPE_BYTES, bytes), err));
    }
    return WB_OK;
}

static wb_status open_listed(wb_arena *arena, const char *folder, const wb_open_options *options,
                             wb_model **model, wb_error *err) {
    wb_listing listing;
    const char *name = NULL;
    WB_TRY(wb_folder_list(arena, folder, &listing, err));
    WB_TRY(find_weights(folder, &listing, &name, err));
    const char *path = wb_path_join(arena, folder, wb_cstr(name));
    if (!path)
        return wb_fail_memory(err);
    WB_TRY(wb_str_ends_with(wb_cstr(name), WB_INDEX_SUFFIX)
               ? wb_open_index(path, options, model, err)
               : wb_open_with_shards(path, options, model, err));
    if (strcmp((*model)->format, "safetensors") != 0)
        return WB_OK; /* the other formats describe themselves */
    (*model)->path = wb_arena_copy(&(*model)->arena, wb_cstr(folder));
    return (*model)->path ? add_side_files(*model, arena, options, err) : wb_fail_memory(err);
}

wb_status wb_open_folder(const char *path, const wb_open_options *options, wb_model **out,
                         wb_error *err) {
    wb_arena arena = {0};
    wb_model *model = NULL;
    wb_status status = open_listed(&arena, path, options, &model, err);
    wb_arena_free(&arena);
    if (status)
        wb_model_release(model);
    else
        *out = model;
    return status;
}
