/* Which files a model becomes: one, a set of shards with an index, or a Hugging Face folder. */
#include <errno.h>
#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"
#include "open/names.h"
#include "os/path.h"
#include "write/output.h"

/* Fills greedily and never splits a tensor, so one above the limit has a shard to itself. */
static size_t shard_end(const wb_model *model, size_t first, uint64_t limit) {
    uint64_t size = 0;
    size_t end = first;
    for (const wb_tensor *next; (next = wb_model_tensor(model, end)); end++) {
        size += wb_tensor_nbytes(next);
        if (limit && size > limit && end > first)
            break;
    }
    return end;
}

static wb_shard describe_set(const wb_model *model, uint64_t limit) {
    wb_shard set = {.set_tensors = wb_model_count(model)};
    for (size_t i = 0; i < set.set_tensors; i++)
        set.set_bytes += wb_tensor_nbytes(wb_model_tensor(model, i));
    for (size_t first = 0; first < set.set_tensors || !set.count; set.count++)
        first = shard_end(model, first, limit);
    return set;
}

static wb_status add_shard(wb_output *output, const wb_model *model, size_t first, size_t end,
                           wb_output_file file, wb_error *err) {
    WB_TRY(wb_model_new(model, &file.model, err));
    wb_status status = WB_OK;
    for (size_t i = first; i < end && !status; i++)
        status = wb_model_adopt(file.model, wb_tensor_retain(wb_model_tensor(model, i)), err);
    if (!status)
        status = wb_output_add(output, file, err);
    wb_model_release(file.model);
    return status;
}

static wb_status put_weight_map(const wb_output *output, wb_buffer *json, wb_error *err) {
    const wb_output_file *file;
    const char *separator = "";
    for (size_t i = 0; (file = wb_output_file_at(output, i)); i++) {
        for (size_t at = 0; at < wb_model_count(file->model); at++, separator = ",") {
            wb_str name = wb_model_tensor(file->model, at)->name;
            wb_str file_name = wb_cstr(wb_path_name(file->path));
            if (!wb_utf8_valid(name) || !wb_utf8_valid(file_name))
                return wb_fail(
                    err, WB_ERR_UNSUPPORTED,
                    "tensor '%.*s': an index holds only UTF-8 names: write a single file",
                    WB_SHOW(name));
            wb_buffer_printf(json, "%s\n    ", separator);
            wb_json_put_string(json, name);
            wb_buffer_printf(json, ": ");
            wb_json_put_string(json, file_name);
        }
    }
    return WB_OK;
}

static wb_status add_index(wb_output *output, const char *path, const wb_shard *set,
                           wb_error *err) {
    wb_buffer json = {0};
    wb_buffer_printf(&json, "{\n  \"metadata\": {\"total_size\": %" PRIu64, set->set_bytes);
    if (output->format == &wb_format_hk)
        wb_buffer_printf(&json,
                         ", \"total_tensors\": %" PRIu64 ", \"split_count\": %" PRIu32
                         ", \"format\": \"hk\", \"version\": \"1.0.0\"",
                         set->set_tensors, set->count);
    wb_buffer_printf(&json, "},\n  \"weight_map\": {");
    wb_status status = put_weight_map(output, &json, err);
    wb_buffer_printf(&json, "\n  }\n}\n");
    wb_str bytes = {json.failed ? NULL : wb_arena_copy(&output->arena, wb_buffer_str(&json)),
                    json.size};
    wb_buffer_free(&json);
    WB_TRY(status);
    return bytes.data ? wb_output_add(output, (wb_output_file){.path = path, .bytes = bytes}, err)
                      : wb_fail_memory(err);
}

static wb_status add_shards(wb_output *output, const wb_model *model, wb_shard_name name,
                            wb_shard set, wb_error *err) {
    if (!output->format->shards || set.count > WB_MAX_SHARDS)
        return wb_fail(err, WB_ERR_UNSUPPORTED, "%s cannot be split into %" PRIu32 " shards",
                       output->format->name, set.count);
    const char **names = wb_arena_alloc(&output->arena, set.count, sizeof *names);
    const char *index_path = wb_index_path(&output->arena, &name);
    if (!names || !index_path)
        return wb_fail_memory(err);
    name.count = set.count;
    set.file_names = names;
    set.index_name = wb_path_name(index_path);
    for (size_t first = 0; set.index < set.count; set.index++) {
        size_t end = shard_end(model, first, output->options->max_shard_size);
        wb_output_file file = {.path = wb_shard_path(&output->arena, &name, set.index),
                               .shard = set};
        WB_TRY(add_shard(output, model, first, end, file, err));
        names[set.index] = wb_path_name(file.path);
        first = end;
    }
    return output->format == &wb_format_gguf ? WB_OK : add_index(output, index_path, &set, err);
}

static bool is_written(const wb_output *output, const char *name) {
    const wb_output_file *file;
    for (size_t i = 0; (file = wb_output_file_at(output, i)); i++)
        if (strcmp(wb_path_name(file->path), name) == 0)
            return true;
    return false;
}

/* The single file, the shards and the index of one name are one model, and a reader would take
 * the old form for the new. */
static wb_status find_stale(wb_output *output, const char *path, wb_error *err) {
    const char *folder = wb_path_folder(&output->arena, path), *own = wb_path_name(path);
    wb_shard_name model = wb_shard_name_parse(own);
    const char *index = wb_index_path(&output->arena, &model);
    wb_listing listing;
    WB_TRY(folder && index ? wb_folder_list(&output->arena, folder, &listing, err)
                           : wb_fail_memory(err));
    for (size_t i = 0; i < listing.count; i++) {
        wb_shard_name other = wb_shard_name_parse(listing.names[i]);
        bool ours =
            wb_str_equal(other.stem, model.stem) && wb_str_equal(other.extension, model.extension);
        if ((!ours && strcmp(listing.names[i], index) != 0) || is_written(output, listing.names[i]))
            continue;
        const char *stale = wb_path_join(&output->arena, folder, wb_cstr(listing.names[i]));
        output->stale.failed |= !stale;
        wb_buffer_put(&output->stale, &stale, sizeof stale);
        wb_report_add(output->report, WB_NOTE_INFO,
                      "%s is removed with the model that it was part of", listing.names[i]);
    }
    return wb_buffer_check(&output->stale, err);
}

static wb_status add_weights(wb_output *output, const wb_model *model, const char *path,
                             wb_error *err) {
    wb_shard set = describe_set(model, output->options->max_shard_size);
    wb_shard_name name = wb_shard_name_parse(path);
    if (name.count > 1)
        return wb_fail_hint(
            err, WB_ERR_ARGUMENT, WB_HINT("max_shard_size", NULL),
            "%s: that is the name of one shard: leave the numbers out, and for a set pass", path);
    if (set.count > 1)
        return add_shards(output, model, name, set, err);
    return wb_output_add(output, (wb_output_file){path, (wb_model *)model, set, {0}}, err);
}

static wb_status note_lost_side_files(wb_output *output, const wb_model *model, wb_error *err) {
    wb_buffer names = {0};
    wb_str name;
    for (size_t i = 0; wb_model_entry(model, WB_FILES, i, &name); i++)
        wb_buffer_printf(&names, "%s%.*s", i ? ", " : "", WB_SHOW(name));
    wb_status status = wb_buffer_check(&names, err);
    if (!status)
        wb_report_add(output->report, WB_NOTE_LOSS,
                      "%s cannot hold the folder's %zu config and tokenizer files, as HK and "
                      "folders can: %s",
                      output->format->name, wb_model_entry_count(model, WB_FILES), names.data);
    wb_buffer_free(&names);
    return status;
}

wb_status wb_output_list_file(wb_output *output, const wb_model *model, const char *path,
                              wb_error *err) {
    if (wb_path_is_folder(path))
        return wb_fail_os(err, EISDIR, "%s", path);
    WB_TRY(add_weights(output, model, path, err));
    if (wb_model_entry_count(model, WB_FILES) && !output->format->keeps_files)
        WB_TRY(note_lost_side_files(output, model, err));
    /* Shards stay beside a single file of their name, as that is how people merge them. */
    return wb_output_file_at(output, 1) ? find_stale(output, path, err) : WB_OK;
}

static wb_status add_folder(wb_output *output, const char *path, wb_error *err) {
    const char **folders = (const char **)output->new_folders.data;
    if (!path)
        return wb_fail_memory(err);
    for (size_t i = 0; i < output->new_folders.size / sizeof *folders; i++)
        if (strcmp(folders[i], path) == 0)
            return WB_OK;
    if (!wb_path_exists(path))
        wb_buffer_put(&output->new_folders, &path, sizeof path);
    return wb_buffer_check(&output->new_folders, err);
}

static wb_status check_folder(wb_output *output, const char *path, wb_error *err) {
    wb_listing listing;
    if (!wb_path_exists(path))
        return add_folder(output, path, err);
    WB_TRY(wb_folder_list(&output->arena, path, &listing, err));
    if (!listing.count || output->options->overwrite)
        return WB_OK;
    wb_error_set(err, WB_ERR_IO, "%s: the folder is not empty: to replace the model in it, pass",
                 path);
    wb_error_hint(err, WB_HINT("overwrite", "true"));
    err->os_errno = EEXIST;
    return WB_ERR_IO;
}

static wb_status add_side_files(wb_output *output, const wb_model *model, const char *folder,
                                wb_error *err) {
    const wb_value *value;
    wb_str name;
    for (size_t i = 0; (value = wb_model_entry(model, WB_FILES, i, &name)); i++) {
        wb_output_file file = {.path = wb_path_join(&output->arena, folder, name),
                               .bytes = value->data};
        if (wb_is_side_file(name)) {
            WB_TRY(wb_output_add(output, file, err));
            WB_TRY(add_folder(output, wb_path_folder(&output->arena, file.path), err));
        } else {
            wb_report_add(
                output->report, WB_NOTE_LOSS,
                "the stored file '%.*s' is not written: it is no config or tokenizer file",
                WB_SHOW(name));
        }
    }
    return WB_OK;
}

wb_status wb_output_list_folder(wb_output *output, wb_model *model, const char *path,
                                wb_error *err) {
    bool adapter = wb_model_lookup(model, WB_FILES, wb_cstr("adapter_config.json")) &&
                   !wb_model_lookup(model, WB_FILES, wb_cstr("config.json"));
    const char *weights = wb_path_join(
        &output->arena, path, wb_cstr(adapter ? "adapter_" WB_FOLDER_WEIGHTS : WB_FOLDER_WEIGHTS));
    WB_TRY(weights ? check_folder(output, path, err) : wb_fail_memory(err));
    wb_value pytorch = wb_value_from_text(WB_TYPE_STRING, wb_cstr("pt"));
    if (!wb_model_lookup(model, WB_METADATA, wb_cstr("format"))) /* transformers asks for it */
        WB_TRY(wb_model_link(model, WB_METADATA, wb_cstr("format"), pytorch, err));
    WB_TRY(add_weights(output, model, weights, err));
    WB_TRY(add_side_files(output, model, path, err));
    return wb_path_exists(path) ? find_stale(output, weights, err) : WB_OK;
}
