#include "write/choose.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"
#include "model/report.h"
#include "write/llama_cpp.h"
#include "write/mixes.h"
#include "write/unpacking.h"

static wb_status require_code(const wb_format *format, const wb_encoding *encoding, wb_error *err) {
    wb_form one_block = {.encoding = encoding, .ndim = 2, .shape = {1, 256}};
    if (format->holds(&one_block))
        return WB_OK;
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "%s has no code for %s: choose another encoding, such as f16, or another format",
                   format->name, encoding->name);
}

/* A name such as q4_0 is both, and as an encoding it means that one type throughout. */
static bool is_only_a_mix(const char *name) {
    const wb_encoding *encoding;
    wb_error unknown;
    return wb_mix_find(name) && wb_encoding_find(name, &encoding, &unknown);
}

bool wb_needs_gguf_names(const wb_write_options *options) {
    return options->mix || options->size || is_only_a_mix(options->encoding);
}

wb_encode_options wb_encode_options_for(const wb_choices *choices, const wb_choice *choice) {
    return (wb_encode_options){.residual = choices->options->residual,
                               .prune = choices->options->prune,
                               .run = choices->options->run,
                               .importance = choice->inputs.squares,
                               .moments = choice->inputs.moments,
                               .counts = choice->inputs.counts};
}

wb_status wb_choices_find_encoding(const wb_choices *choices, const char *name,
                                   const wb_encoding **out, wb_error *err) {
    *out = NULL;
    if (!name)
        return WB_OK;
    if (is_only_a_mix(name))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "%s is a mix, for a whole model: single tensors take one encoding, such as "
                       "q4_k",
                       name);
    WB_TRY(wb_encoding_find(name, out, err));
    return require_code(choices->format, *out, err);
}

static wb_status check_options(const wb_write_options *options, wb_error *err) {
    int overall = (options->encoding != NULL) + (options->mix != NULL) + (options->size != 0);
    if (options->choices && (overall || options->rule_count))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "choices cover every tensor: give no encoding or rules, and no mix or size");
    if (overall > 1)
        return wb_fail(
            err, WB_ERR_ARGUMENT,
            "an encoding, a mix and a size each cover the whole model: give one of them, and "
            "rules for the exceptions");
    if (wb_str_is(wb_cstr(options->encoding), WB_SKIP))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "'skip' is for single tensors, not for the whole model");
    return WB_OK;
}

static wb_status read_options(wb_choices *choices, wb_error *err) {
    const wb_write_options *options = choices->options;
    WB_TRY(check_options(options, err));
    const char *mix = is_only_a_mix(options->encoding) ? options->encoding : options->mix;
    choices->for_llama_cpp = wb_needs_gguf_names(options) || wb_is_for_llama_cpp(choices->model);
    if (options->size) {
        choices->overall = WB_ENCODING(WB_F16);
        return wb_require_gguf_names(choices->model, "a size", err);
    }
    if (!mix)
        return wb_choices_find_encoding(choices, options->encoding, &choices->overall, err);
    WB_TRY(wb_mix_get(mix, &choices->mix, err));
    choices->overall = WB_ENCODING(choices->mix->main);
    WB_TRY(require_code(choices->format, choices->overall, err));
    return wb_require_gguf_names(choices->model, choices->mix->name, err);
}

static wb_status list_tensors(wb_choices *choices, wb_error *err) {
    size_t count = wb_model_count(choices->model);
    choices->begin = calloc(count + 1, sizeof *choices->begin);
    if (!choices->begin)
        return wb_fail_memory(err);
    choices->end = choices->begin + count;
    for (size_t i = 0; i < count; i++)
        choices->begin[i] =
            (wb_choice){.tensor = wb_model_tensor(choices->model, i), .expected_error = NAN};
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
                                           wb_common_role_of, &encoding, err));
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
        choice->by_default = form->ndim >= 2 && form->encoding->kind != WB_KIND_INTEGER;
        if (choice->by_default)
            wb_decide(choice, choices->overall);
        else if (form->encoding != choices->overall)
            kept++;
    }
    if (kept && choices->options->encoding)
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

static void fall_back(const wb_choices *choices, wb_choice *choice) {
    const wb_encoding *wanted = choice->encoding;
    uint64_t row_length = wb_form_row_length(&choice->tensor->form);
    choice->encoding = wb_mix_fallback(wanted, row_length);
    wb_report_about(choices->report, WB_NOTE_FALLBACK, choice->tensor->name,
                    "is %s instead of %s: its rows of %" PRIu64 " are not whole blocks of %" PRIu32,
                    choice->encoding->name, wanted->name, row_length, wanted->block_elements);
}

/* Under a mix or a size, weights take a like encoding. Otherwise they stay as they are. */
static wb_status replace_what_does_not_fit(wb_choices *choices, wb_error *err) {
    (void)err;
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        const wb_form *own = &choice->tensor->form;
        wb_error cause;
        if (!check_fit(choice, &cause))
            continue;
        if (wb_needs_gguf_names(choices->options) && own->ndim >= 2 &&
            wb_encoding_holds_weights(own->encoding)) {
            fall_back(choices, choice);
            continue;
        }
        wb_report_about(choices->report, WB_NOTE_FALLBACK, choice->tensor->name, "stays %s: %s",
                        own->encoding->name, cause.message);
        choice->encoding = NULL;
    }
    return WB_OK;
}

static bool is_quantized(const wb_encoding *encoding) {
    return encoding->kind == WB_KIND_BLOCK ||
           (encoding->kind == WB_KIND_PACKED && !wb_encoding_is_sparse(encoding));
}

/* q4_k_soa only moves the codes of q4_k. */
static bool is_quantized_again(const wb_choice *choice) {
    const wb_encoding *own = choice->tensor->form.encoding, *stored = wb_chosen_encoding(choice);
    bool repacked = own->id == WB_Q4_K && stored->id == WB_Q4_K_SOA;
    return stored != own && is_quantized(own) && is_quantized(stored) && !repacked;
}

static void note_second_rounding(const wb_choices *choices) {
    const wb_choice *first = NULL;
    size_t count = 0;
    for (const wb_choice *choice = choices->begin; choice < choices->end; choice++)
        if (is_quantized_again(choice) && !count++)
            first = choice;
    if (first)
        wb_report_add(choices->report, WB_NOTE_LOSS,
                      "%zu tensor%s quantized already, such as '%.*s' from %s to %s, so two "
                      "roundings add up: start from the model's floats for a better file",
                      count, count == 1 ? " was" : "s were", WB_SHOW(first->tensor->name),
                      first->tensor->form.encoding->name, first->encoding->name);
}

wb_status wb_choose(wb_choices *choices, wb_error *err) {
    static wb_status (*const choosers[])(wb_choices *, wb_error *) = {
        wb_find_inputs,
        wb_choose_by_rules,
        choose_by_format,
        wb_choose_for_llama_cpp,
        wb_choose_by_mix,
        choose_one_encoding,
        replace_what_does_not_fit,
        wb_choose_for_unpacked,
        wb_choose_around_newer_types,
        wb_choose_by_size,
        wb_require_inputs,
    };
    WB_TRY(read_options(choices, err));
    WB_TRY(list_tensors(choices, err));
    for (size_t i = 0; i < WB_COUNT(choosers); i++)
        WB_TRY(choosers[i](choices, err));
    note_second_rounding(choices);
    wb_note_losses_in_llama_cpp(choices);
    return WB_OK;
}

void wb_choices_free(wb_choices *choices) {
    for (wb_choice *choice = choices->begin; choice != choices->end; choice++)
        wb_inputs_release(&choice->inputs);
    free(choices->begin);
    wb_calibration_free(choices->calibration);
}
