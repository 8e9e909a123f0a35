/* Which files a model becomes: one, or a set of shards with an index. */
#include <errno.h>
#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"
#include "open/names.h"
#include "os/path.h"
#include "write/output.h"

wb_status wb_output_add(wb_output *output, wb_output_file file, wb_error *err) {
    if (!file.path)
        return wb_fail_memory(err);
    WB_TRY(wb_path_for_member(&output->arena, file.path, &file.target, err));
    wb_buffer_put(&output->files, &file, sizeof file);
    WB_TRY(wb_buffer_check(&output->files, err));
    wb_model_retain(file.model);
    return WB_OK;
}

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
    output->index = path;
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
    set.mark = (wb_str){"00000000000000000000000000000000", WB_SHARD_MARK_SIZE};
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

wb_status wb_output_add_weights(wb_output *output, const wb_model *model, const char *path,
                                wb_error *err) {
    wb_shard set = describe_set(model, output->options->max_shard_size);
    wb_shard_name name = wb_shard_name_parse(path);
    if (name.count > 1)
        return wb_fail_hint(
            err, WB_ERR_ARGUMENT, WB_HINT("max_shard_size", NULL),
            "%s: that is the name of one shard: leave the numbers out, and for a set pass", path);
    if (set.count > 1)
        return add_shards(output, model, name, set, err);
    return wb_output_add(
        output, (wb_output_file){.path = path, .model = (wb_model *)model, .shard = set}, err);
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
    WB_TRY(wb_output_add_weights(output, model, path, err));
    if (wb_model_entry_count(model, WB_FILES) && !output->format->keeps_files)
        WB_TRY(note_lost_side_files(output, model, err));
    /* Shards stay beside a single file of their name, as that is how people merge them. */
    if (wb_output_count(output) > 1)
        output->model_path = path;
    return WB_OK;
}
