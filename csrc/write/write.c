/* Every save, conversion and merge: plan the tensors, list the files, measure them, write them. */
#include "arch/naming.h"
#include "arch/roles.h"
#include "model/options.h"
#include "open/formats.h"
#include "os/path.h"
#include "write/output.h"
#include "write/plan.h"
#include "write/prepare.h"
#include "write/survival.h"

static wb_status note_left_behind(const wb_output *output, const wb_model *origin, wb_error *err) {
    const wb_format *from = origin && origin->format ? wb_format_named(origin->format) : NULL;
    return from && from != output->format && from->note_left_behind
               ? from->note_left_behind(origin, wb_common_role_of, output->report, err)
               : WB_OK;
}

static wb_status write_planned(wb_output *output, wb_model *planned, const char *path, bool folder,
                               wb_error *err) {
    WB_TRY(folder ? wb_output_list_folder(output, planned, path, err)
                  : wb_output_list_file(output, planned, path, err));
    WB_TRY(wb_output_guard_history(output, planned, err));
    WB_TRY(note_left_behind(output, wb_model_origin(planned), err));
    WB_TRY(wb_output_measure(output, err));
    WB_TRY(wb_survival_measure(planned, output->options, err));
    if (!output->options->dry_run)
        WB_TRY(wb_output_commit(output, err));
    wb_survival_report(planned, output->options, output->report);
    return WB_OK;
}

static wb_status write_prepared(wb_output *output, const wb_model *model, const char *path,
                                const char *format, wb_error *err) {
    wb_model *planned;
    WB_TRY(wb_note_preparation(model, output->options, format, output->report, err));
    WB_TRY(wb_plan_tensors(model, output->format, output->options, output->report, &planned, err));
    wb_status status = WB_OK;
    if (output->format == &wb_format_gguf)
        status = wb_note_unloadable(planned, output->report, err);
    if (!status)
        status = write_planned(output, planned, path, !wb_format_named(format), err);
    wb_model_release(planned);
    return status;
}

static wb_status write_model(wb_output *output, const wb_model *model, const char *path,
                             wb_error *err) {
    const char *format, *destination;
    wb_model *prepared;
    WB_TRY(wb_output_format(path, output->options->format, &format, err));
    output->format = wb_format_named(format) ? wb_format_named(format) : &wb_format_safetensors;
    WB_TRY(wb_options_check(WB_WRITE_OPTIONS, output->options, output->format->name, err));
    WB_TRY(wb_path_for_writing(&output->arena, path, &destination, err));
    WB_TRY(wb_model_for_writing(model, path, output->options, &prepared, err));
    wb_status status = write_prepared(output, prepared, destination, format, err);
    wb_model_release(prepared);
    return status;
}

wb_status wb_write(const wb_model *model, const char *path, const wb_write_options *options,
                   wb_report **report, wb_error *err) {
    static const wb_write_options defaults;
    wb_output output = {.options = options ? options : &defaults};
    WB_TRY(wb_report_new(&output.report, err));
    wb_status status = write_model(&output, model, path, err);
    wb_output_free(&output);
    return wb_report_finish(output.report, status, report, err);
}
