#include "open/present.h"

#include "arch/unpack/bundles.h"
#include "model/options.h"
#include "open/side_files.h"

wb_open_options wb_options_for_stored(const wb_open_options *options) {
    wb_open_options stored = options ? *options : (wb_open_options){0};
    stored.unpack = false;
    stored.names = stored.architecture = NULL;
    return stored;
}

/* Each step replaces `*model`, whose reference stays the caller's whatever happens. */

static wb_status unpack(wb_model **model, wb_error *err) {
    wb_model *unpacked;
    WB_TRY(wb_model_unpack(*model, &unpacked, err));
    wb_model_release(*model);
    *model = unpacked;
    return WB_OK;
}

static wb_status describe(wb_model **model, const char *path, wb_error *err) {
    wb_converter converter;
    wb_model *described;
    wb_str text = {0};
    wb_converter_start(&converter, err);
    wb_model *copy = wb_converter_copy(&converter, *model);
    WB_THEN(&converter.reading, wb_read_side_file(&converter.reading.arena, path, &text, err));
    WB_THEN(&converter.reading, wb_model_describe(copy, text, path, err));
    WB_TRY(wb_converter_end(&converter, copy, &described));
    wb_model_release(*model);
    *model = described;
    return WB_OK;
}

static wb_status rename_model(wb_model **model, const wb_naming *naming, wb_error *err) {
    wb_model *renamed;
    WB_TRY(wb_model_fetch_files(*model, err));
    WB_TRY(wb_model_give_names(*model, naming, &renamed, err));
    wb_model_release(*model);
    *model = renamed;
    return WB_OK;
}

/* A packed weight is one tensor, so it is unpacked if the names do change. */
static wb_status give_names(wb_model **model, const wb_naming *naming, wb_error *err) {
    bool is_gguf = wb_has_gguf_names(*model), is_packed = false;
    if (is_gguf != (naming->to == WB_GGUF))
        WB_TRY(wb_model_is_packed(*model, &is_packed, err));
    if (!is_packed)
        return rename_model(model, naming, err);
    wb_model *unpacked = wb_model_retain(*model);
    wb_status status = unpack(&unpacked, err);
    if (!status)
        status = rename_model(&unpacked, naming, err);
    if (status || wb_has_gguf_names(unpacked) == is_gguf) {
        wb_model_release(unpacked);
        return status ? status : rename_model(model, naming, err);
    }
    wb_model_release(*model);
    *model = unpacked;
    return WB_OK;
}

wb_status wb_present_as(const wb_model *model, const char *architecture, const wb_naming *naming,
                        wb_model **out, wb_error *err) {
    wb_model *result = wb_model_retain(model);
    wb_status status = architecture ? describe(&result, architecture, err) : WB_OK;
    if (!status && naming)
        status = give_names(&result, naming, err);
    if (status)
        wb_model_release(result);
    else
        *out = result;
    return status;
}

wb_status wb_present(wb_model *stored, const wb_open_options *options, wb_model **out,
                     wb_error *err) {
    static const wb_open_options defaults;
    options = options ? options : &defaults;
    const char *names = options->names ? options->names : "keep";
    wb_naming naming = {
        .to = strcmp(names, "hf") == 0 ? WB_HF : WB_GGUF, .asked = true, .format = ""};
    wb_status status = wb_options_check(WB_OPEN_OPTIONS, options, NULL, err);
    if (!status && options->unpack)
        status = unpack(&stored, err);
    if (!status)
        status = wb_present_as(stored, options->architecture,
                               strcmp(names, "keep") ? &naming : NULL, out, err);
    wb_model_release(stored);
    return status;
}
