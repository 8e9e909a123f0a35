/* The step before the plan: a model is unpacked, and given the names that its runtime reads. */
#include "write/prepare.h"

#include "arch/naming.h"
#include "base/text.h"
#include "model/options.h"
#include "open/present.h"
#include "write/choose.h"

/* A mix or a size asks for GGUF's names, unless the caller has said otherwise. */
static const char *wanted_names(const wb_write_options *options, const char *format) {
    bool automatic = wb_str_is(wb_cstr(options->names), "auto");
    if (options->names && !automatic)
        return options->names;
    if (strcmp(format, "folder") == 0)
        return automatic ? "hf" : "keep";
    return (automatic && strcmp(format, "gguf") == 0) || wb_needs_gguf_names(options) ? "gguf"
                                                                                      : "keep";
}

static wb_status check_options(const wb_write_options *options, const char *names, wb_error *err) {
    bool keeps = strcmp(names, "keep") == 0;
    if (keeps && options->pre_tokenizer)
        return wb_fail_hint(err, WB_ERR_ARGUMENT, WB_HINT("names", "gguf"),
                            "pre_tokenizer applies only where the names change, as with");
    if (!keeps && options->choices)
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "choices are for the tensors that are written: make them for the result of "
                       "wb_model_for_writing, and write that with its names kept");
    return WB_OK;
}

wb_status wb_model_for_writing(const wb_model *model, const char *path,
                               const wb_write_options *options, wb_model **out, wb_error *err) {
    static const wb_write_options defaults;
    const char *format;
    options = options ? options : &defaults;
    WB_TRY(wb_options_check(WB_WRITE_OPTIONS, options, NULL, err));
    WB_TRY(wb_output_format(path, options->format, &format, err));
    const char *names = wanted_names(options, format);
    WB_TRY(check_options(options, names, err));
    WB_TRY(wb_model_fetch_files(model, err));
    wb_naming naming = {.to = strcmp(names, "hf") == 0 ? WB_HF : WB_GGUF,
                        .asked = names == options->names,
                        .format = format,
                        .pre_tokenizer = options->pre_tokenizer};
    return wb_present_as(model, options->architecture, strcmp(names, "keep") ? &naming : NULL, out,
                         err);
}

wb_status wb_note_preparation(const wb_model *prepared, const wb_write_options *options,
                              const char *format, wb_report *report, wb_error *err) {
    wb_report_remarks(report, prepared);
    bool gguf = strcmp(format, "gguf") == 0;
    if (options->names || wb_needs_gguf_names(options) || (!gguf && strcmp(format, "folder") != 0))
        return WB_OK;
    return wb_note_other_names(prepared, gguf ? WB_GGUF : WB_HF, report, err);
}
