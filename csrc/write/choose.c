#include "write/choose.h"

#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"
#include "model/report.h"
#include "write/llama_cpp.h"
#include "write/mixes.h"

static wb_status require_code(const wb_format *format, const wb_encoding *encoding, wb_error *err) {
    wb_form one_block = {.encoding = encoding, .ndim = 2, .shape = {1, 256}};
    if (format->holds(&one_block))
        return WB_OK;
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "%s has no code for %s: choose another encoding, such as f16, or another format",
                   format->name, encoding->name);
}

wb_status wb_choices_find_encoding(const wb_choices *choices, const char *name,
                                   const wb_encoding **out, wb_error *err) {
    *out = NULL;
    if (!name)
        return WB_OK;
    if (wb_mix_find(name))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "%s is a mix, for a whole model: single tensors take one encoding, such as "
                       "q4_k",
                       name);
    WB_TRY(wb_encoding_find(name, out, err));
    return require_code(choices->format, *out, err);
}

static wb_status read_options(wb_choices *choices, wb_error *err) {
    const wb_write_options *options = choices->options;
    if (options->choices && (options->encoding || options->rule_count))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "choices cover every tensor: give no encoding or rules");
    if (wb_str_is(wb_cstr(options->encoding), WB_SKIP))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "'skip' is for single tensors, not for the whole model");
    choices->mix = wb_mix_find(options->encoding);
    choices->for_llama_cpp = choices->mix || wb_is_for_llama_cpp(choices->model);
    if (!choices->mix)
        return wb_choices_find_encoding(choices, options->encoding, &choices->overall, err);
    /* A format that holds one K-quant holds all that a mix is made of. */
    choices->overall = WB_ENCODING(WB_Q4_K);
    return require_code(choices->format, choices->overall, err);
}

static wb_status list_tensors(wb_choices *choices, wb_error *err) {
    size_t count = wb_model_count(choices->model);
    choices->begin = calloc(count + 1, sizeof *choices->begin);
    if (!choices->begin)
        return wb_fail_memory(err);
    choices->end = choices->begin + count;
    for (size_t i = 0; i < count; i++)
        choices->begin[i].tensor = wb_model_tensor(choices->model, i);
    return WB_OK;
}

/* A format's own options name an encoding for certain tensors, and that outranks a rule. */
static wb_status choose_by_format(wb_choices *choices, wb_error *err) {
    if (!choices->format->choose)
        return WB_OK;
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        const wb_encoding *encoding = NULL;
        if (!choice->skipped)
            WB_TRY(choices->format->choose(choices->model, choice->tensor, choices->options,
                                           &encoding, err));
        if (encoding)
            wb_decide(choice, encoding);
    }
    return WB_OK;
}

static wb_status choose_one_encoding(wb_choices *choices, wb_error *err) {
    (void)err;
    size_t kept = 0;
    for (wb_choice *choice = choices->begin; choices->overall && choice < choices->end; choice++) {
        const wb_form *form = &choice->tensor->form;
        if (choice->decided)
            continue;
        if (form->ndim >= 2 && form->encoding->kind != WB_KIND_INTEGER)
            wb_decide(choice, choices->overall);
        else if (form->encoding != choices->overall)
            kept++;
    }
    if (kept)
        wb_report_add(choices->report, WB_NOTE_INFO,
                      "%s applies to matrices of floats: vectors, scalars and integers (%zu here) "
                      "keep their encodings",
                      choices->options->encoding, kept);
    return WB_OK;
}

static wb_status check_fit(const wb_choice *choice, wb_error *cause) {
    const wb_form *own = &choice->tensor->form;
    if (wb_chosen_encoding(choice) == own->encoding)
        return WB_OK;
    if (!wb_encoding_holds_weights(own->encoding))
        return wb_fail(cause, WB_ERR_UNSUPPORTED, "only floats can become %s",
                       choice->encoding->name);
    wb_form form = wb_form_as(own, choice->encoding);
    return wb_form_require_whole_blocks(&form, cause);
}

static wb_status keep_what_does_not_fit(wb_choices *choices, wb_error *err) {
    (void)err;
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        const wb_tensor *tensor = choice->tensor;
        wb_error cause;
        if (!check_fit(choice, &cause))
            continue;
        wb_report_add(choices->report, WB_NOTE_FALLBACK, "tensor '%.*s' stays %s: %s",
                      WB_SHOW(tensor->name), tensor->form.encoding->name, cause.message);
        choice->encoding = NULL;
    }
    return WB_OK;
}

wb_status wb_choose(wb_choices *choices, wb_error *err) {
    static wb_status (*const choosers[])(wb_choices *, wb_error *) = {
        wb_choose_by_rules,  choose_by_format,       wb_choose_for_llama_cpp,      wb_choose_by_mix,
        choose_one_encoding, keep_what_does_not_fit, wb_choose_around_newer_types,
    };
    WB_TRY(read_options(choices, err));
    WB_TRY(list_tensors(choices, err));
    for (size_t i = 0; i < WB_COUNT(choosers); i++)
        WB_TRY(choosers[i](choices, err));
    return WB_OK;
}

void wb_choices_free(wb_choices *choices) {
    free(choices->begin);
}
