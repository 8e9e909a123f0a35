#include "open/weight_files.h"

#include "base/bytes.h"
#include "base/json.h"
#include "base/text.h"
#include "open/names.h"

/* The first that matches decides. As in transformers, a whole file comes before an index, which a
 * save with fewer shards may have left behind. The last rows pass over a trainer's optimizer.pt,
 * rng_state.pth and training_args.bin. */
static const char *const patterns[] = {
    WB_FOLDER_WEIGHTS,
    WB_FOLDER_WEIGHTS WB_INDEX_SUFFIX,
    "*.safetensors" WB_INDEX_SUFFIX,
    "*.safetensors",
    "*.hk" WB_INDEX_SUFFIX,
    "*.hk",
    "*.gguf",
    "*.p64",
    "pytorch_model.bin",
    "pytorch_model.bin" WB_INDEX_SUFFIX,
    "adapter_model.bin",
    "*.bin" WB_INDEX_SUFFIX,
    "*model*.bin",
    "*model*.pt",
    "*model*.pth",
    "*.ckpt",
};

static bool matches(const char *pattern, const char *name) {
    return name[0] != '.' && wb_glob_match(wb_cstr(pattern), wb_cstr(name));
}

bool wb_is_weight_file(const char *name) {
    for (size_t i = 0; i < WB_COUNT(patterns); i++)
        if (matches(patterns[i], name))
            return true;
    return false;
}

/* How many names match, a set of shards counting once. `names`, unless NULL, gets a list. */
static size_t find_matches(const wb_listing *folder, const char *pattern, const char **first,
                           wb_buffer *names) {
    size_t count = 0;
    wb_shard_name previous = {0};
    for (size_t i = 0; i < folder->count; i++) {
        const char *name = folder->names[i];
        wb_shard_name shard = wb_shard_name_parse(name);
        if (!matches(pattern, name) || wb_same_set(&shard, &previous))
            continue;
        if (names)
            wb_buffer_printf(names, "%s%s", count ? ", " : "", name);
        if (!count++)
            *first = name;
        previous = shard;
    }
    return count;
}

bool wb_weights_need_config(const wb_listing *folder) {
    const char *name;
    return find_matches(folder, "config.json", &name, NULL) &&
           find_matches(folder, "*.safetensors", &name, NULL);
}

static wb_status find_named(const wb_listing *folder, const wb_json *name, const char **out,
                            wb_error *err) {
    if (!wb_json_is(name, WB_JSON_STRING))
        return WB_OK;
    for (size_t i = 0; i < folder->count; i++)
        if (wb_str_is(name->text, folder->names[i]))
            *out = folder->names[i];
    if (*out)
        return WB_OK;
    return wb_fail(err, WB_ERR_FORMAT,
                   "config.json: " WB_WEIGHTS_KEY " is '%.*s', and the folder has no such file: "
                   "correct the key or remove it",
                   WB_SHOW(name->text));
}

/* Any other fault of the config is left to whatever reads it, so that the weights still open. */
static wb_status follow_config(const wb_listing *folder, wb_str config, const char **out,
                               wb_error *err) {
    if (wb_str_find(config, WB_WEIGHTS_KEY) == SIZE_MAX)
        return WB_OK;
    wb_arena arena = {0};
    const wb_json *root;
    wb_status status = wb_json_load(config, &arena, &root, err);
    if (status)
        wb_error_prefix(err, "config.json");
    else
        status = find_named(folder, wb_json_get(root, WB_WEIGHTS_KEY), out, err);
    wb_arena_free(&arena);
    return status;
}

static wb_status fail_several(const wb_listing *folder, const char *pattern, wb_error *err) {
    wb_buffer names = {0};
    const char *first;
    size_t count = find_matches(folder, pattern, &first, &names);
    wb_error_set(err, WB_ERR_FORMAT, "%zu models match %s: add one of them to the path: %.*s",
                 count, pattern, (int)names.size, wb_buffer_str(&names).data);
    wb_buffer_free(&names);
    return WB_ERR_FORMAT;
}

wb_status wb_choose_weights(const wb_listing *folder, wb_str config, const char **out,
                            wb_error *err) {
    *out = NULL;
    WB_TRY(follow_config(folder, config, out, err));
    for (size_t i = 0; i < WB_COUNT(patterns) && !*out; i++)
        if (find_matches(folder, patterns[i], out, NULL) > 1)
            return fail_several(folder, patterns[i], err);
    return WB_OK;
}
