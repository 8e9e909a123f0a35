#include "open/open_shards.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "open/formats.h"
#include "open/names.h"
#include "open/open_file.h"
#include "open/shard_marks.h"
#include "open/side_files.h"
#include "open/tree.h"
#include "os/lock.h"

/* The first may wait for a set that has other names when the wait is over. */
enum { RETRIES = 2 };

static wb_status take_over_first(wb_model *set, const wb_model *first, wb_error *err) {
    set->format = first->format;
    set->file = wb_source_retain(first->file);
    set->status = first->status;
    set->verify = first->verify;
    set->native = first->native;
    set->gguf_version = first->gguf_version;
    set->folder_name = first->folder_name;
    for (wb_table table = WB_METADATA; table <= WB_FILES; table++)
        WB_TRY(wb_model_link_table(set, first, table, err));
    return WB_OK;
}

static wb_status join(wb_model *set, const wb_model *shard, uint32_t index, wb_error *err) {
    bool numbered = shard->shard_count > 1;
    if (numbered && (shard->shard_index != index || shard->shard_count != set->shard_count))
        return wb_fail(err, WB_ERR_FORMAT,
                       "it says that it is shard %" PRIu32 " of %" PRIu32 ", not %" PRIu32
                       " of %" PRIu32 ": the set is mixed up",
                       shard->shard_index + 1, shard->shard_count, index + 1, set->shard_count);
    if (index && strcmp(shard->format, set->format) != 0)
        return wb_fail(err, WB_ERR_FORMAT, "a %s file among %s shards", shard->format, set->format);
    WB_TRY(wb_model_add_shard(set, shard, err));
    if (index == 0)
        WB_TRY(take_over_first(set, shard, err));
    for (size_t i = 0; i < wb_model_count(shard); i++)
        WB_TRY(wb_model_adopt(set, wb_tensor_retain(wb_model_tensor(shard, i)), err));
    return WB_OK;
}

static wb_status add_shard(wb_model *set, const char *path, uint32_t index,
                           const wb_open_options *options, wb_error *err) {
    wb_model *shard;
    if (!path)
        return wb_fail_memory(err);
    if (!wb_tree_has(options->tree, path))
        return wb_fail(err, WB_ERR_FORMAT,
                       "shard %" PRIu32 " of %" PRIu32
                       " is missing: %s: put the whole set in one folder",
                       index + 1, set->shard_count, path);
    WB_TRY(wb_open_file(path, options, &shard, err));
    /* Its mapping is all that reading needs, and a set may have more shards than descriptors. */
    if (index && wb_file_is_near_limit(shard->file->file))
        wb_file_drop_descriptor((wb_file *)shard->file->file);
    wb_status status = join(set, shard, index, err);
    if (status)
        wb_error_prefix(err, "%s", path);
    wb_model_release(shard);
    return status;
}

static int by_text(const void *a, const void *b) {
    return wb_str_compare(*(const wb_str *)a, *(const wb_str *)b);
}

/* The distinct file names of a weight map, sorted. */
static wb_status list_files(const wb_json *map, wb_str *names, size_t *count, wb_error *err) {
    size_t total = 0;
    WB_JSON_EACH(entry, map) {
        if (entry->type != WB_JSON_STRING || !wb_path_is_plain_name(entry->text))
            return wb_fail(err, WB_ERR_FORMAT,
                           "the shard name '%.*s' is not a plain file name: an index may not point "
                           "outside its own folder",
                           WB_SHOW(entry->text));
        names[total++] = entry->text;
    }
    qsort(names, total, sizeof *names, by_text);
    *count = 0;
    for (size_t i = 0; i < total; i++)
        if (i == 0 || !wb_str_equal(names[i], names[*count - 1]))
            names[(*count)++] = names[i];
    return *count <= WB_MAX_SHARDS
               ? WB_OK
               : wb_fail(err, WB_ERR_FORMAT, "more than %d shards", WB_MAX_SHARDS);
}

wb_status wb_shard_index_parse(wb_str text, wb_arena *arena, wb_shard_index *out, wb_error *err) {
    const wb_json *root;
    WB_TRY(wb_json_load(text, arena, &root, err));
    const wb_json *map = out->weight_map = wb_json_get(root, "weight_map");
    if (!wb_json_is(map, WB_JSON_OBJECT) || !map->count)
        return wb_fail(err, WB_ERR_FORMAT,
                       "this JSON file is not an index of shards, as it has no weight_map: open "
                       "the model's folder or its weight file");
    out->names = wb_arena_alloc(arena, map->count, sizeof *out->names);
    return out->names ? list_files(map, out->names, &out->count, err) : wb_fail_memory(err);
}

/* Saving a model whole over its shards removes them, and in some libraries leaves their index. */
static wb_status refuse_stale_index(const wb_tree *tree, wb_arena *arena, const char *index,
                                    const char *shard, wb_error *err) {
    wb_str whole = wb_cstr(index);
    if (!shard || wb_tree_has(tree, shard) || !wb_str_ends_with(whole, WB_INDEX_SUFFIX))
        return WB_OK;
    whole.size -= strlen(WB_INDEX_SUFFIX);
    const char *path = wb_arena_copy(arena, whole);
    if (!path)
        return wb_fail_memory(err);
    if (!wb_tree_has(tree, path))
        return WB_OK;
    return wb_fail(
        err, WB_ERR_FORMAT,
        "this index is left from an earlier save: its shard %s is gone, and the model is "
        "now whole in %s: open that, or delete the index",
        wb_path_name(shard), wb_path_name(path));
}

static wb_status fill_from_index(wb_model *set, wb_arena *arena, const wb_open_options *options,
                                 wb_error *err) {
    wb_str text;
    wb_shard_index index;
    WB_TRY(wb_read_side_file_in(options->tree, arena, set->path, &text, err));
    WB_TRY(wb_shard_index_parse(text, arena, &index, err));
    set->shard_count = (uint32_t)index.count;
    const char *folder = wb_path_folder(arena, set->path);
    for (uint32_t i = 0; options->tree && i < index.count; i++)
        wb_tree_expect(options->tree, wb_path_join(arena, folder, index.names[i]));
    for (uint32_t i = 0; i < index.count; i++) {
        const char *path = wb_path_join(arena, folder, index.names[i]);
        WB_TRY(refuse_stale_index(options->tree, arena, set->path, path, err));
        WB_TRY(add_shard(set, path, i, options, err));
    }
    WB_JSON_EACH(entry, index.weight_map) {
        if (!wb_model_find(set, entry->key))
            return wb_fail(err, WB_ERR_FORMAT, "tensor '%.*s' is in the index, but not in %.*s",
                           WB_SHOW(entry->key), WB_SHOW(entry->text));
    }
    return WB_OK;
}

static wb_status fill_from_name(wb_model *set, wb_arena *arena, const wb_open_options *options,
                                wb_error *err) {
    wb_shard_name name = wb_shard_name_parse(set->path);
    set->shard_count = name.count;
    for (uint32_t i = 0; options->tree && i < name.count; i++)
        wb_tree_expect(options->tree, wb_shard_path(arena, &name, i));
    for (uint32_t i = 0; i < name.count; i++)
        WB_TRY(add_shard(set, wb_shard_path(arena, &name, i), i, options, err));
    return WB_OK;
}

typedef wb_status (*set_filler)(wb_model *, wb_arena *, const wb_open_options *, wb_error *);

/* `*out` is the caller's to release, even on failure. */
static wb_status try_set(const char *path, set_filler fill, const wb_open_options *options,
                         wb_model **out, wb_error *err) {
    wb_arena arena = {0};
    WB_TRY(wb_model_new(NULL, out, err));
    wb_model *set = *out;
    set->path = wb_arena_copy(&set->arena, wb_cstr(path));
    wb_status status = set->path ? fill(set, &arena, options, err) : wb_fail_memory(err);
    wb_arena_free(&arena);
    WB_TRY(status);
    return wb_check_shard_marks(set, options->verify == WB_VERIFY_NEVER, err);
}

static bool went_missing(const wb_error *err) {
    return err->status == WB_ERR_IO && err->os_errno == ENOENT;
}

/* A writer holds the lock on the first shard while it renames the others and removes the old ones,
 * so a set that seems broken gets another try with that lock. */
static wb_status try_set_again(const char *path, set_filler fill, const wb_open_options *options,
                               wb_model **set, wb_error *err) {
    wb_lock *lock = NULL;
    if ((*set)->file &&
        wb_lock_take((*set)->file->file->path, WB_LOCK_READ, &options->run, &lock, err) &&
        !went_missing(err))
        return err->status;
    wb_model_release(*set);
    *set = NULL;
    wb_status status = try_set(path, fill, options, set, err);
    wb_lock_release(lock);
    return status;
}

static wb_status open_set(const char *path, set_filler fill, const wb_open_options *options,
                          wb_model **out, wb_error *err) {
    wb_model *set = NULL;
    wb_status status = try_set(path, fill, options, &set, err);
    int retries = options->tree ? 0 : RETRIES; /* nobody writes to a tree */
    for (int i = 0; i < retries && status && (status == WB_ERR_FORMAT || went_missing(err)); i++)
        status = try_set_again(path, fill, options, &set, err);
    if (status) {
        wb_error_prefix(err, "%s", path);
        wb_model_release(set);
        return status;
    }
    *out = set;
    return WB_OK;
}

static wb_status open_with_shards(const char *path, const wb_open_options *options, wb_model **out,
                                  wb_error *err) {
    wb_model *file;
    WB_TRY(wb_open_file(path, options, &file, err));
    wb_shard_name name = wb_shard_name_parse(path);
    uint32_t count = wb_format_named(file->format)->is_bare ? name.count : file->shard_count;
    uint32_t index = file->shard_index;
    if (count <= 1) {
        *out = file;
        return WB_OK;
    }
    wb_model_release(file);
    if (name.count != count)
        return wb_fail(
            err, WB_ERR_FORMAT,
            "%s: this is shard %" PRIu32 " of %" PRIu32 ", and the others cannot be found: "
            "open the set's index, or name it like model-%05" PRIu32 "-of-%05" PRIu32 "%s",
            path, index + 1, count, index + 1, count, name.extension.data);
    return open_set(path, fill_from_name, options, out, err);
}

wb_status wb_open_weights(const char *path, const wb_open_options *options, wb_model **out,
                          wb_error *err) {
    if (wb_str_ends_with(wb_cstr(path), ".json"))
        return open_set(path, fill_from_index, options, out, err);
    return open_with_shards(path, options, out, err);
}
