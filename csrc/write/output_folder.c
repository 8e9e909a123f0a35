/* The files of a Hugging Face folder, and what an older model leaves among them. */
#include <errno.h>

#include "base/json.h"
#include "base/text.h"
#include "open/names.h"
#include "open/side_files.h"
#include "open/weight_files.h"
#include "write/output.h"

static wb_status add_folder(wb_output *output, const char *path, wb_error *err) {
    const char *earlier;
    if (!path)
        return wb_fail_memory(err);
    for (size_t i = 0; (earlier = wb_path_at(&output->new_folders, i)); i++)
        if (strcmp(earlier, path) == 0)
            return WB_OK;
    if (!wb_path_exists(path))
        wb_buffer_put(&output->new_folders, &path, sizeof path);
    return wb_buffer_check(&output->new_folders, err);
}

static wb_status check_empty(const char *folder, const wb_listing *listing, wb_error *err) {
    for (size_t i = 0; i < listing->count; i++) {
        if (wb_is_temporary_name(listing->names[i]))
            continue;
        wb_error_set(err, WB_ERR_IO,
                     "%s: the folder is not empty: to replace the model in it, pass", folder);
        wb_error_hint(err, WB_HINT("overwrite", "true"));
        err->os_errno = EEXIST;
        return WB_ERR_IO;
    }
    return WB_OK;
}

/* The weights get their usual name, which is where transformers looks without this key. */
static wb_status forget_weights_name(wb_arena *arena, wb_str *config, wb_error *err) {
    const wb_json *root;
    if (wb_str_find(*config, WB_WEIGHTS_KEY) == SIZE_MAX)
        return WB_OK;
    if (wb_json_load(*config, arena, &root, err)) {
        wb_error_prefix(err, "config.json");
        return err->status;
    }
    if (!wb_json_get(root, WB_WEIGHTS_KEY))
        return WB_OK;
    wb_json *edited = wb_json_copy(arena, root);
    if (arena->failed)
        return wb_fail_memory(err);
    wb_json_remove(edited, WB_WEIGHTS_KEY);
    wb_buffer text = {0};
    wb_json_dump(&text, edited, WB_JSON_FILE);
    *config = (wb_str){text.failed ? NULL : wb_arena_copy(arena, wb_buffer_str(&text)), text.size};
    wb_buffer_free(&text);
    return config->data ? WB_OK : wb_fail_memory(err);
}

static wb_status add_side_file(wb_output *output, const char *folder, wb_str name, wb_str bytes,
                               wb_error *err) {
    if (!wb_is_side_file(name)) {
        wb_report_add(output->report, WB_NOTE_LOSS,
                      "the stored file '%.*s' is not written: it is no config or tokenizer file",
                      WB_SHOW(name));
        return WB_OK;
    }
    if (wb_str_is(name, "config.json"))
        WB_TRY(forget_weights_name(&output->arena, &bytes, err));
    wb_output_file file = {.path = wb_path_join(&output->arena, folder, name), .bytes = bytes};
    WB_TRY(wb_output_add(output, file, err));
    return add_folder(output, wb_path_folder(&output->arena, file.path), err);
}

/* Some runtimes load every safetensors file of a folder. Other formats come only after ours. */
static bool is_other_weights(const wb_output *output, const char *name) {
    bool may_load = wb_str_ends_with(wb_cstr(name), ".safetensors") ||
                    wb_str_ends_with(wb_cstr(name), ".safetensors" WB_INDEX_SUFFIX);
    return may_load && wb_is_weight_file(name) && !wb_output_owns_name(output, name);
}

/* They are named, not deleted: people put a tokenizer beside the weights by hand. */
static wb_status note_leftovers(wb_output *output, const wb_model *model, const char *folder,
                                const wb_listing *listing, wb_error *err) {
    wb_listing side_files;
    wb_buffer names = {0};
    WB_TRY(wb_list_side_files(&output->arena, folder, &side_files, err));
    for (size_t i = 0; i < side_files.count; i++)
        if (!wb_model_has_file(model, side_files.names[i]))
            wb_buffer_printf(&names, "%s%s", names.size ? ", " : "", side_files.names[i]);
    for (size_t i = 0; i < listing->count; i++)
        if (is_other_weights(output, listing->names[i]))
            wb_buffer_printf(&names, "%s%s", names.size ? ", " : "", listing->names[i]);
    wb_status status = wb_buffer_check(&names, err);
    if (!status && names.size)
        wb_report_add(output->report, WB_NOTE_LOSS,
                      "%s keeps files that are not this model's, and a runtime may load them with "
                      "it: unless they belong with it, delete %s",
                      folder, names.data);
    wb_buffer_free(&names);
    return status;
}

static wb_status prepare_folder(wb_output *output, const wb_model *model, const char *folder,
                                wb_error *err) {
    wb_listing listing;
    output->must_be_new = !output->options->overwrite;
    if (!wb_path_exists(folder))
        return add_folder(output, folder, err);
    WB_TRY(wb_folder_list(&output->arena, folder, &listing, err));
    if (!output->options->overwrite)
        return check_empty(folder, &listing, err);
    return note_leftovers(output, model, folder, &listing, err);
}

wb_status wb_output_list_folder(wb_output *output, wb_model *model, const char *path,
                                wb_error *err) {
    bool adapter =
        wb_model_has_file(model, "adapter_config.json") && !wb_model_has_file(model, "config.json");
    output->model_path = wb_path_join(
        &output->arena, path, wb_cstr(adapter ? "adapter_" WB_FOLDER_WEIGHTS : WB_FOLDER_WEIGHTS));
    WB_TRY(output->model_path ? prepare_folder(output, model, path, err) : wb_fail_memory(err));
    wb_value pytorch = wb_value_from_text(WB_TYPE_STRING, wb_cstr("pt"));
    if (!wb_model_lookup(model, WB_METADATA, wb_cstr("format"))) /* transformers asks for it */
        WB_TRY(wb_model_link(model, WB_METADATA, wb_cstr("format"), pytorch, err));
    WB_TRY(wb_output_add_weights(output, model, output->model_path, err));
    const wb_value *value;
    wb_str name;
    for (size_t i = 0; (value = wb_model_entry(model, WB_FILES, i, &name)); i++)
        WB_TRY(add_side_file(output, path, name, value->data, err));
    return WB_OK;
}
