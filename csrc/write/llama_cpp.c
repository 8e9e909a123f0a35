#include "write/llama_cpp.h"

#include <math.h>

#include "base/bytes.h"
#include "base/text.h"
#include "compute/dequantize.h"
#include "model/report.h"
#include "write/mixes.h"

enum { QUANTIZATION_VERSION = 2 };
enum { COARSE_BITS = 5 }; /* a weight, with its share of the scales, in the widest 4-bit type */

bool wb_is_for_llama_cpp(const wb_model *model) {
    return wb_model_hyperparameter(model, "block_count") != NULL;
}

wb_status wb_require_gguf_names(const wb_model *model, const char *chooser, wb_error *err) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (wb_str_starts_with(wb_role_of(tensor->name).prefix, "blk.") ||
            wb_str_is(tensor->name, "token_embd.weight"))
            return WB_OK;
    if (wb_model_count(model) == 0)
        return WB_OK;
    return wb_fail_hint(err, WB_ERR_UNSUPPORTED, WB_HINT("names", "gguf"),
                        "%s picks each tensor's encoding by its GGUF name, and these tensors have "
                        "other names: ask for one encoding, or convert with",
                        chooser);
}

bool wb_llama_cpp_quantizes(const wb_tensor *tensor) {
    return tensor->form.ndim >= 2 && tensor->size != wb_form_row_length(&tensor->form) &&
           wb_str_ends_with(tensor->name, "weight") && !wb_role_is_never_quantized(tensor->name);
}

wb_role_group wb_llama_cpp_group(const wb_model *model, const wb_tensor *tensor) {
    wb_role_group group = wb_role_group_of(tensor->name);
    bool tied = group == WB_GROUP_EMBEDDING && !wb_model_find(model, wb_cstr("output.weight"));
    return tied ? WB_GROUP_HEAD : group;
}

/* Under one encoding or a mix, a matrix that llama.cpp does not quantize keeps its type. */
static void choose_unquantized(const wb_choices *choices, wb_choice *choice) {
    const wb_form *form = &choice->tensor->form;
    if (!wb_encoding_holds_weights(form->encoding) || wb_llama_cpp_quantizes(choice->tensor))
        return;
    bool widened = form->ndim < 2 || choices->overall->id == WB_F32 ||
                   form->encoding->id == WB_F64 || wb_role_is_convolution(choice->tensor->name);
    wb_decide(choice, widened ? WB_ENCODING(WB_F32) : NULL);
}

/* llama.cpp aborts on a vector of any type but f32. A glob such as "blk.*" takes in the norms
 * without meaning to, and a generation may replace one in the type that it was trained in. */
static void keep_vector_runnable(const wb_choices *choices, wb_choice *choice) {
    const wb_encoding *own = choice->tensor->form.encoding, *stored = wb_chosen_encoding(choice);
    bool exposed = own->id == WB_F32 || (choices->model->is_checkout && own->kind == WB_KIND_FLOAT);
    if (!exposed || stored->id == WB_F32)
        return;
    wb_report_about(choices->report, WB_NOTE_FALLBACK, choice->tensor->name,
                    "is f32: llama.cpp cannot run a vector in %s", stored->name);
    wb_decide(choice, WB_ENCODING(WB_F32));
}

wb_status wb_choose_for_llama_cpp(wb_choices *choices, wb_error *err) {
    (void)err;
    if (!choices->for_llama_cpp)
        return WB_OK;
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        if (!choice->decided && choices->overall)
            choose_unquantized(choices, choice);
        if (!choice->skipped && choice->tensor->form.ndim == 1 &&
            choices->format == &wb_format_gguf)
            keep_vector_runnable(choices, choice);
    }
    return WB_OK;
}

/* ---- Losses --------------------------------------------------------------------------------- */

/* q8_1 and q8_k are the forms that activations take on their way into a product. */
bool wb_llama_cpp_multiplies(const wb_encoding *encoding) {
    return encoding->id != WB_Q8_1 && encoding->id != WB_Q8_K && encoding->id != WB_F64;
}

static bool is_runnable(const wb_choice *choice) {
    const wb_encoding *stored = wb_chosen_encoding(choice);
    if (choice->skipped || !wb_encoding_holds_weights(stored) ||
        !wb_role_of(choice->tensor->name).name.size)
        return true;
    if (choice->tensor->form.ndim == 1 || wb_role_is_convolution(choice->tensor->name))
        return stored->id == WB_F32;
    return wb_llama_cpp_multiplies(stored);
}

static void note_unrunnable(const wb_choices *choices) {
    const wb_choice *first = NULL;
    size_t count = 0;
    for (const wb_choice *choice = choices->begin; choice < choices->end; choice++)
        if (!is_runnable(choice) && !count++)
            first = choice;
    if (first)
        wb_report_hint(choices->report, WB_NOTE_LOSS, WB_HINT("mix", "q8_0"),
                       "llama.cpp will crash on the type of %zu tensor%s, such as '%.*s' in %s: "
                       "leave their types to a mix, as in",
                       count, count == 1 ? "" : "s", WB_SHOW(first->tensor->name),
                       wb_chosen_encoding(first)->name);
}

/* A model that gives embeddings has no logits to spoil. */
static bool predicts_tokens(const wb_model *model) {
    const wb_value *causal = wb_model_hyperparameter(model, "attention.causal");
    const wb_value *pooling = wb_model_hyperparameter(model, "pooling_type");
    return (!causal || causal->bits) && (!pooling || !pooling->bits);
}

static void note_coarse_head(const wb_choices *choices) {
    const wb_tensor *head = wb_model_find(choices->model, wb_cstr("output.weight"));
    if (!head)
        head = wb_model_find(choices->model, wb_cstr("token_embd.weight"));
    if (!head || !predicts_tokens(choices->model))
        return;
    const wb_choice *choice = &choices->begin[wb_index_find(&choices->model->names, head->name)];
    const wb_encoding *stored = wb_chosen_encoding(choice);
    if (!isnan(choice->expected_error)) /* it was measured, and found to be worth the room */
        return;
    if (stored == head->form.encoding || stored->kind != WB_KIND_BLOCK ||
        8 * stored->block_bytes > COARSE_BITS * stored->block_elements)
        return;
    const wb_mix *mix = choices->mix ? choices->mix : wb_mix_nearest(stored);
    wb_report_hint(choices->report, WB_NOTE_LOSS, WB_HINT("mix", mix->name),
                   "the head, '%.*s', is %s, and at 4 bits or fewer it can ruin every prediction: "
                   "leave its type to a mix, as in",
                   WB_SHOW(head->name), stored->name);
}

void wb_note_losses_in_llama_cpp(const wb_choices *choices) {
    if (choices->format != &wb_format_gguf || !wb_is_for_llama_cpp(choices->model))
        return;
    note_unrunnable(choices);
    note_coarse_head(choices);
}

/* ---- Labels --------------------------------------------------------------------------------- */

static wb_status set_number(wb_model *model, const char *key, uint32_t number, wb_error *err) {
    wb_value value = wb_value_from_int(WB_TYPE_U32, number);
    return wb_model_set(model, WB_METADATA, wb_cstr(key), &value, err);
}

/* To the mix's file type, or else that of most weights. */
static wb_status label(wb_model *model, const wb_mix *mix, wb_error *err) {
    uint64_t weights[WB_ENCODING_COUNT] = {0};
    wb_encoding_id commonest = WB_F32;
    bool quantized = false;
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        const wb_encoding *encoding = tensor->form.encoding;
        quantized |= encoding->kind == WB_KIND_BLOCK;
        weights[encoding->id] += wb_llama_cpp_quantizes(tensor) ? tensor->size : 0;
        if (weights[encoding->id] > weights[commonest])
            commonest = encoding->id;
    }
    if (quantized || mix)
        WB_TRY(set_number(model, "general.quantization_version", QUANTIZATION_VERSION, err));
    if (mix)
        return set_number(model, WB_FILE_TYPE_KEY, mix->file_type, err);
    wb_file_type type;
    if (wb_file_type_of(commonest, &type))
        return set_number(model, WB_FILE_TYPE_KEY, type, err);
    return wb_model_set(model, WB_METADATA, wb_cstr(WB_FILE_TYPE_KEY), NULL, err);
}

static bool any_is_reencoded(const wb_choices *choices, const wb_model *planned) {
    for (const wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        const wb_tensor *stored = wb_model_find(planned, choice->tensor->name);
        if (stored &&
            (stored->form.encoding != choice->tensor->form.encoding || wb_quantized_behind(stored)))
            return true;
    }
    return false;
}

/* They tell how the source's encodings were fitted. */
static wb_status drop_imatrix_keys(wb_model *model, wb_error *err) {
    for (size_t i = 0; i < wb_model_entry_count(model, WB_METADATA); i++) {
        wb_str key;
        if (wb_model_entry(model, WB_METADATA, i, &key) &&
            wb_str_starts_with(key, "quantize.imatrix."))
            WB_TRY(wb_model_draft(model, WB_METADATA, key, NULL, err));
    }
    return wb_model_sweep(model, WB_METADATA, err);
}

/* A label that the model has is kept true. One is added only where it means something. */
wb_status wb_label_for_llama_cpp(const wb_choices *choices, wb_model *planned, wb_error *err) {
    bool labelled = wb_model_lookup(planned, WB_METADATA, wb_cstr(WB_FILE_TYPE_KEY));
    bool expected = choices->for_llama_cpp &&
                    (choices->format == &wb_format_gguf || choices->format == &wb_format_hk);
    bool reencoded = any_is_reencoded(choices, planned);
    if (reencoded)
        WB_TRY(drop_imatrix_keys(planned, err));
    if (expected && choices->calibrated)
        WB_TRY(wb_calibration_label(choices->calibration, planned, err));
    if ((labelled || expected) && (choices->mix || reencoded))
        return label(planned, choices->mix, err);
    return WB_OK;
}

wb_status wb_add_every_label(const wb_choices *choices, wb_model *model, wb_error *err) {
    if (choices->calibration)
        WB_TRY(wb_calibration_label(choices->calibration, model, err));
    return label(model, wb_mix_find("q8_0"), err);
}
