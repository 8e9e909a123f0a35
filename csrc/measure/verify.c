#include "measure/verify.h"

#include <stdlib.h>

#include "arch/family.h"
#include "arch/unpack/bundles.h"
#include "model/packed.h"
#include "model/renaming.h"
#include "open/formats.h"
#include "open/shard_marks.h"

static wb_status check_contents(const wb_placement *summed, const wb_tensor *tensor,
                                const wb_run *run, wb_error *err) {
    if (summed->tensor)
        WB_TRY(wb_tensor_match_crc(tensor, summed->crc, err));
    return wb_tensor_validate(tensor, false, run, err);
}

static wb_status check_tensors(const wb_model *model, const wb_run *run, wb_report *report,
                               wb_error *err) {
    size_t count = wb_model_count(model), unchecked = 0;
    wb_placement *placements = calloc(count + 1, sizeof *placements);
    if (!placements)
        return wb_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        const wb_tensor *tensor = wb_model_tensor(model, i);
        placements[i].tensor = tensor->has_crc ? tensor : NULL;
        unchecked += !tensor->has_crc;
    }
    wb_status status = wb_stream_checksums(placements, count, run, err);
    for (size_t i = 0; i < count && !status; i++)
        status = wb_report_absorb(
            report, check_contents(&placements[i], wb_model_tensor(model, i), run, err), err);
    free(placements);
    if (unchecked)
        wb_report_add(report, WB_NOTE_INFO,
                      "%zu of the %zu tensors have no checksum of their own in this file",
                      unchecked, count);
    return status;
}

static wb_status compare_bytes(const wb_tensor *a, const wb_tensor *b, const wb_run *run,
                               bool *same, wb_error *err) {
    wb_turn turn = {0};
    wb_pass pass = {run, false, &turn};
    wb_status status = wb_tensor_prepare_streams(a, &pass, err);
    if (!status)
        status = wb_tensor_prepare_streams(b, &pass, err);
    if (!status)
        status = wb_tensor_same_bytes(a, b, run, same, err);
    wb_turn_end(&turn);
    return status;
}

static wb_status compare_tensor(const wb_tensor *tensor, const wb_tensor *original,
                                const wb_run *run, wb_error *err) {
    const wb_form *form = &tensor->form, *wanted = &original->form;
    bool same;
    if (!wb_form_equal(form, wanted)) {
        wb_error_set(err, WB_ERR_CHECKSUM, "it is %s %s, and the source's is %s %s",
                     form->encoding->name, wb_form_shape_text(form).text, wanted->encoding->name,
                     wb_form_shape_text(wanted).text);
        return wb_tensor_blame(tensor, err);
    }
    WB_TRY(compare_bytes(tensor, original, run, &same, err));
    if (same)
        return WB_OK;
    wb_error_set(err, WB_ERR_CHECKSUM, "its bytes differ from the source's");
    return wb_tensor_blame(tensor, err);
}

static wb_status compare_pairs(const wb_model *model, const wb_model *source,
                               const size_t *originals, bool *paired, const wb_run *run,
                               wb_report *report, wb_error *err) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        const wb_tensor *original = wb_model_tensor(source, originals[i]);
        if (!original || paired[originals[i]]) {
            wb_report_add(report, WB_NOTE_PROBLEM, "%s: tensor '%.*s' is not in the source",
                          model->path, WB_SHOW(tensor->name));
            continue;
        }
        paired[originals[i]] = true;
        WB_TRY(wb_report_absorb(report, compare_tensor(tensor, original, run, err), err));
    }
    for (size_t i = 0; (tensor = wb_model_tensor(source, i)); i++)
        if (!paired[i])
            wb_report_add(report, WB_NOTE_PROBLEM, "%s: the source's tensor '%.*s' is missing",
                          model->path, WB_SHOW(tensor->name));
    return WB_OK;
}

static wb_status check_parity(const wb_model *model, const wb_model *source, const wb_run *run,
                              wb_report *report, wb_error *err) {
    const wb_format *format = wb_format_named(model->format);
    size_t count = wb_model_count(model);
    size_t *originals = calloc(count + 1, sizeof *originals);
    bool *paired = calloc(wb_model_count(source) + 1, sizeof *paired);
    wb_status status = originals && paired ? WB_OK : wb_fail_memory(err);
    for (size_t i = 0; i < count && !status; i++)
        originals[i] = wb_index_find(&source->names, wb_model_tensor(model, i)->name);
    if (!status && format->pair)
        status = format->pair(model, source, originals, err);
    if (!status)
        status = compare_pairs(model, source, originals, paired, run, report, err);
    free(originals);
    free(paired);
    return status;
}

/* The name that a tensor has in the source itself, if it is one tensor there too. */
static wb_str own_name(const wb_model *source, wb_str name) {
    const wb_former *former = wb_model_former(source, name);
    return former && former->source_count == 1 ? former->sources[0]->name : name;
}

static wb_status compare_values(const wb_model *model, const wb_model *lined_up,
                                const wb_model *source, const wb_run *run, wb_report *report,
                                wb_error *err) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(lined_up, i)); i++) {
        wb_difference difference;
        wb_status status =
            wb_tensor_diff(wb_model_find(source, tensor->name), tensor, run, &difference, err);
        WB_TRY(wb_report_absorb(report, status, err));
        if (!status && difference.status != WB_DIFF_EQUAL)
            wb_report_add(report, WB_NOTE_PROBLEM, "%s: tensor '%.*s' is %s, against the source",
                          model->path, WB_SHOW(own_name(source, tensor->name)),
                          wb_diff_status_name(difference.status));
    }
    for (size_t i = 0; (tensor = wb_model_tensor(source, i)); i++)
        if (!wb_model_find(lined_up, tensor->name))
            wb_report_add(report, WB_NOTE_PROBLEM, "%s: the source's tensor '%.*s' is missing",
                          model->path, WB_SHOW(own_name(source, tensor->name)));
    return WB_OK;
}

/* Under GGUF's names if either has them, since only the steps that lead there are exact. */
static wb_status line_up(const wb_model *model, const wb_model *source, wb_model *sides[2],
                         wb_error *err) {
    if (wb_has_gguf_names(source) && !wb_has_gguf_names(model))
        return wb_model_line_up(source, model, &sides[1], &sides[0], err);
    return wb_model_line_up(model, source, &sides[0], &sides[1], err);
}

static wb_status check_alone(const wb_model *model, const wb_model *source,
                             const wb_verify_options *options, wb_report *report, wb_error *err) {
    const wb_format *format = wb_format_named(model->format);
    const wb_model *part;
    if (wb_check_shard_marks(model, false, err)) {
        wb_error_prefix(err, "%s", model->path);
        WB_TRY(wb_report_absorb(report, err->status, err));
    }
    for (size_t i = 0; format->verify && (part = wb_model_part(model, i)); i++)
        WB_TRY(wb_report_absorb(report, format->verify(part, source, options, report, err), err));
    return check_tensors(model, &options->run, report, err);
}

/* Renaming widens norms and moves rows, so there it is the values that must be the same. */
static wb_status check_model(const wb_model *model, const wb_model *source,
                             const wb_verify_options *options, wb_report *report, wb_error *err) {
    wb_model *sides[2];
    if (!source)
        return check_alone(model, NULL, options, report, err);
    WB_TRY(line_up(model, source, sides, err));
    bool renamed = sides[0] != model || sides[1] != source;
    wb_status status = check_alone(model, renamed ? NULL : source, options, report, err);
    if (!status)
        status = renamed ? compare_values(model, sides[0], sides[1], &options->run, report, err)
                         : check_parity(model, source, &options->run, report, err);
    wb_model_release(sides[0]);
    wb_model_release(sides[1]);
    return status;
}

/* A model without packed weights is compared with the values of its source's. */
static wb_status open_source(const wb_model *model, const char *path, wb_open_options options,
                             wb_model **out, wb_error *err) {
    bool is_packed;
    WB_TRY(wb_model_is_packed(model, &is_packed, err));
    options.unpack = !is_packed;
    return wb_open(path, &options, out, err);
}

wb_status wb_verify_base(const char *path, const wb_verify_options *options, wb_report *report,
                         wb_model **opened, wb_error *err) {
    static const wb_verify_options defaults;
    options = options ? options : &defaults;
    wb_open_options unchecked = {.verify = WB_VERIFY_NEVER, .run = options->run};
    *opened = NULL;
    wb_status status = wb_open(path, &unchecked, opened, err);
    if (status) /* a version that cannot be read has not passed either */
        return wb_report_absorb(report, status == WB_ERR_UNSUPPORTED ? WB_ERR_FORMAT : status, err);
    wb_model *source = NULL;
    if (options->source)
        status = open_source(*opened, options->source, unchecked, &source, err);
    if (!status)
        status = check_model(*opened, source, options, report, err);
    wb_model_release(source);
    if (status) {
        wb_model_release(*opened);
        *opened = NULL;
    }
    return status;
}
