#include "write/plan.h"

#include <math.h>

#include "base/text.h"
#include "model/packed.h"
#include "model/ties.h"
#include "write/mixes.h"

#define LEAST_ACCEPTABLE_SURVIVAL 0.9

typedef struct planner {
    const wb_model *model;
    const wb_format *format;
    const wb_write_options *options;
    wb_report *report;
    wb_model *planned;
    const wb_encoding *for_matrices;
    wb_mixer mixer;
    bool for_llama_cpp, reencoded;
    wb_ties ties; /* among the tensors that are re-encoded */
    size_t kept_vectors, weakened;
    const wb_tensor *weakest;
    double least_survival;
} planner;

static wb_status find_encoding(const planner *p, const char *name, const wb_encoding **out,
                               wb_error *err) {
    *out = NULL;
    if (!name || wb_str_is(wb_cstr(name), WB_SKIP))
        return WB_OK;
    if (wb_mix_find(name))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "%s is a mix, for a whole model: single tensors take one encoding, such as "
                       "q4_k",
                       name);
    WB_TRY(wb_encoding_find(name, out, err));
    wb_form one_block = {.encoding = *out, .ndim = 2, .shape = {1, 256}};
    if (!p->format->holds(&one_block))
        return wb_fail(
            err, WB_ERR_UNSUPPORTED,
            "%s has no code for %s: choose another encoding, such as f16, or another format",
            p->format->name, (*out)->name);
    return WB_OK;
}

/* A name with brackets in it still matches itself. */
static bool rule_matches(const wb_rule *rule, wb_str name) {
    return wb_str_equal(rule->pattern, name) || wb_glob_match(rule->pattern, name);
}

static wb_status check_rules(const planner *p, wb_error *err) {
    for (size_t i = 0; i < p->options->rule_count; i++) {
        const wb_rule *rule = &p->options->rules[i];
        const wb_encoding *encoding;
        const wb_tensor *tensor;
        WB_TRY(find_encoding(p, rule->encoding, &encoding, err));
        for (size_t at = 0; (tensor = wb_model_tensor(p->model, at)); at++)
            if (rule_matches(rule, tensor->name))
                break;
        if (!tensor)
            wb_report_add(p->report, WB_NOTE_FALLBACK, "the encoding rule '%.*s' matches no tensor",
                          WB_SHOW(rule->pattern));
    }
    return WB_OK;
}

/* Where the caller's choices or rules name an encoding for one tensor; NULL if they do not. */
static const char *const *find_choice(const wb_write_options *options, size_t index, wb_str name) {
    if (options->choices)
        return &options->choices[index];
    for (size_t i = 0; i < options->rule_count; i++)
        if (rule_matches(&options->rules[i], name))
            return &options->rules[i].encoding;
    return NULL;
}

/* Under one encoding or a mix for the whole model. llama.cpp computes with what it does not
 * quantize in f32, and aborts on any other type. */
static const wb_encoding *overall_encoding(planner *p, const wb_tensor *tensor) {
    const wb_encoding *own = tensor->form.encoding;
    if (p->for_llama_cpp && wb_encoding_holds_weights(own)) {
        if (!wb_llama_cpp_quantizes(tensor))
            return tensor->form.ndim < 2 || p->for_matrices->id == WB_F32 ? WB_ENCODING(WB_F32)
                                                                          : NULL;
        if (p->mixer.mix)
            return wb_mixer_choose(&p->mixer, tensor, p->report);
    }
    if (tensor->form.ndim >= 2 && own->kind != WB_KIND_INTEGER)
        return p->for_matrices;
    p->kept_vectors += own != p->for_matrices;
    return NULL;
}

/* A glob such as "blk.*" takes in the norms without meaning to, and a generation may replace one
 * in the type that it was trained in. */
static const wb_encoding *runnable_vector(const planner *p, const wb_tensor *tensor,
                                          const wb_encoding *wanted) {
    const wb_encoding *own = tensor->form.encoding, *stored = wanted ? wanted : own;
    bool exposed = own->id == WB_F32 || (p->model->is_checkout && own->kind == WB_KIND_FLOAT);
    if (!exposed || stored->id == WB_F32)
        return wanted;
    wb_report_add(p->report, WB_NOTE_FALLBACK,
                  "tensor '%.*s' is f32: llama.cpp cannot run a vector in %s",
                  WB_SHOW(tensor->name), stored->name);
    return WB_ENCODING(WB_F32);
}

static wb_status wanted_encoding(planner *p, const wb_tensor *tensor, const char *const *chosen,
                                 const wb_encoding **out, wb_error *err) {
    *out = NULL;
    if (p->format->choose)
        WB_TRY(p->format->choose(p->model, tensor, p->options, out, err));
    if (*out)
        return WB_OK;
    if (chosen)
        WB_TRY(find_encoding(p, *chosen, out, err));
    else if (p->for_matrices)
        *out = overall_encoding(p, tensor);
    if (tensor->form.ndim == 1 && p->for_llama_cpp && p->format == &wb_format_gguf)
        *out = runnable_vector(p, tensor, *out);
    return WB_OK;
}

/* Says so when the tensor cannot take the encoding. */
static bool fits(const planner *p, const wb_tensor *tensor, const wb_encoding *wanted) {
    const wb_encoding *own = tensor->form.encoding;
    wb_form form = wb_form_as(&tensor->form, wanted);
    wb_error cause;
    if (wanted == own)
        return true;
    if (!wb_encoding_holds_weights(own))
        wb_error_set(&cause, WB_ERR_UNSUPPORTED, "only floats can become %s", wanted->name);
    else if (!wb_form_require_whole_blocks(&form, &cause))
        return true;
    wb_report_add(p->report, WB_NOTE_FALLBACK, "tensor '%.*s' stays %s: %s", WB_SHOW(tensor->name),
                  own->name, cause.message);
    return false;
}

/* Tied tensors share one re-encoding, so that they are still stored once. */
static wb_status encode_once(planner *p, const wb_tensor *tensor, const wb_encoding *wanted,
                             wb_tensor **out, wb_error *err) {
    const wb_tensor *twin = wb_ties_find(&p->ties, tensor);
    const wb_tensor *encoded = twin ? wb_model_find(p->planned, twin->name) : NULL;
    if (encoded && encoded->form.encoding == wanted) {
        *out = wb_tensor_retain(encoded);
        return WB_OK;
    }
    if (tensor->streams[WB_STREAM_DATA]->data)
        WB_TRY(wb_ties_add(&p->ties, tensor, err));
    if (wanted != tensor->form.encoding)
        WB_TRY(wb_model_refuse_scaled(p->model, tensor, err));
    wb_encode_options how = {p->options->residual, p->options->prune, p->options->run};
    return wb_tensor_encode(tensor, wanted, &how, out, err);
}

static bool is_exact_in_f32(const wb_encoding *encoding) {
    return encoding->id == WB_BITMASK || encoding->id == WB_SPARSE_F16 ||
           encoding->id == WB_SPARSE_2_4 || encoding->id == WB_BSR || encoding->id == WB_NULL_REF;
}

/* For a form that the format has no code for. Rearranging floats loses nothing, so that needs no
 * asking; decoding a quantized tensor does. */
static wb_status substitute(const planner *p, const wb_tensor *tensor, wb_tensor **out,
                            wb_error *err) {
    const wb_encoding *own = tensor->form.encoding;
    const wb_encoding *plain = wb_encoding_is_dense(own) ? own : WB_ENCODING(WB_F32);
    wb_form form = wb_form_as(&tensor->form, plain);
    bool weights = wb_encoding_holds_weights(own);
    if (p->for_matrices && weights && !p->format->holds(&form))
        form.encoding = WB_ENCODING(WB_F32);
    bool allowed =
        wb_encoding_is_dense(own) || is_exact_in_f32(own) || (p->for_matrices && weights);
    if (!allowed || !p->format->holds(&form))
        return wb_fail(err, WB_ERR_UNSUPPORTED, "tensor '%.*s': %s has no code for %s %s: %s",
                       WB_SHOW(tensor->name), p->format->name, own->name,
                       wb_form_shape_text(&tensor->form).text,
                       weights ? "pass an encoding, such as f16 or f32, or choose another format"
                               : "skip or cast the tensor, or choose another format");
    WB_TRY(wb_model_refuse_scaled(p->model, tensor, err));
    wb_report_add(p->report, WB_NOTE_FALLBACK,
                  "tensor '%.*s' is stored as row-major %s: %s has no code for %s in %s",
                  WB_SHOW(tensor->name), form.encoding->name, p->format->name, own->name,
                  wb_layout_name(tensor->form.layout));
    return wb_tensor_encode(tensor, form.encoding, NULL, out, err);
}

static wb_status add_row(planner *p, const wb_tensor *tensor, const wb_tensor *stored,
                         wb_error *err) {
    wb_report_row row = {tensor->name,
                         tensor->form.encoding,
                         stored->form.encoding,
                         wb_tensor_nbytes(tensor),
                         wb_tensor_nbytes(stored),
                         NAN};
    p->reencoded |= row.encoding != row.source_encoding;
    if (row.encoding != row.source_encoding)
        WB_TRY(wb_measure_survival(tensor, stored, &p->options->run, &row.survived, err));
    if (row.survived < LEAST_ACCEPTABLE_SURVIVAL &&
        (!p->weakened++ || row.survived < p->least_survival)) {
        p->weakest = tensor;
        p->least_survival = row.survived;
    }
    wb_report_add_row(p->report, row);
    return WB_OK;
}

static wb_status plan_tensor(planner *p, size_t index, wb_error *err) {
    const wb_tensor *tensor = wb_model_tensor(p->model, index);
    const char *const *chosen = find_choice(p->options, index, tensor->name);
    if (chosen && wb_str_is(wb_cstr(*chosen), WB_SKIP)) {
        wb_report_add(p->report, WB_NOTE_INFO, "tensor '%.*s' is skipped", WB_SHOW(tensor->name));
        return WB_OK;
    }
    const wb_encoding *wanted;
    wb_tensor *stored;
    WB_TRY(wanted_encoding(p, tensor, chosen, &wanted, err));
    if (wanted && fits(p, tensor, wanted))
        WB_TRY(encode_once(p, tensor, wanted, &stored, err));
    else if (!p->format->holds(&tensor->form))
        WB_TRY(substitute(p, tensor, &stored, err));
    else
        stored = wb_tensor_retain(tensor);
    wb_status status = WB_OK;
    if (!p->format->holds(&stored->form))
        status = wb_fail(err, WB_ERR_UNSUPPORTED, "tensor '%.*s': %s cannot hold %s of shape %s",
                         WB_SHOW(tensor->name), p->format->name, stored->form.encoding->name,
                         wb_form_shape_text(&stored->form).text);
    if (!status && p->format != &wb_format_hk &&
        wb_tensor_nbytes(stored) != wb_tensor_stream_size(stored, WB_STREAM_DATA))
        status = wb_fail(err, WB_ERR_UNSUPPORTED,
                         "tensor '%.*s' has a scale or residual stream, which only HK can store: "
                         "pass another encoding, or write HK",
                         WB_SHOW(tensor->name));
    if (!status)
        status = add_row(p, tensor, stored, err);
    if (!status)
        status = wb_model_add(p->planned, tensor->name, stored, err);
    wb_tensor_release(stored);
    return status;
}

static void summarise(const planner *p) {
    if (p->kept_vectors)
        wb_report_add(p->report, WB_NOTE_INFO,
                      "%s applies to matrices of floats: vectors, scalars and integers (%zu here) "
                      "keep their encodings",
                      p->options->encoding, p->kept_vectors);
    if (p->weakened)
        wb_report_add(
            p->report, WB_NOTE_LOSS,
            "rounding erases part of the update in %zu tensor%s: only %.0f%% of it survives "
            "in '%.*s'. Leave the encoding out, or choose a wider one",
            p->weakened, p->weakened == 1 ? "" : "s", 100 * p->least_survival,
            WB_SHOW(p->weakest->name));
}

static wb_status find_overall_encoding(planner *p, wb_error *err) {
    const wb_mix *mix = wb_mix_find(p->options->encoding);
    p->for_llama_cpp = mix || wb_is_for_llama_cpp(p->model);
    if (!mix)
        return find_encoding(p, p->options->encoding, &p->for_matrices, err);
    /* A format that holds one K-quant holds all that a mix is made of. */
    WB_TRY(find_encoding(p, "q4_k", &p->for_matrices, err));
    return wb_mixer_start(&p->mixer, mix, p->model, err);
}

/* A label that the model has is kept true. One is added only where it means something. */
static wb_status label(const planner *p, wb_error *err) {
    bool labelled = wb_model_lookup(p->model, WB_METADATA, wb_cstr(WB_FILE_TYPE_KEY));
    bool expected =
        p->for_llama_cpp && (p->format == &wb_format_gguf || p->format == &wb_format_hk);
    if ((labelled || expected) && (p->reencoded || p->mixer.mix))
        return wb_label_file_type(p->planned, p->mixer.mix, err);
    return WB_OK;
}

static wb_status plan_all(planner *p, wb_error *err) {
    const wb_write_options *options = p->options;
    if (options->choices && (options->encoding || options->rule_count))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "choices cover every tensor: give no encoding or rules");
    if (wb_str_is(wb_cstr(options->encoding), WB_SKIP))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "'skip' is for single tensors, not for the whole model");
    WB_TRY(find_overall_encoding(p, err));
    WB_TRY(check_rules(p, err));
    for (size_t i = 0; i < wb_model_count(p->model); i++)
        WB_TRY(plan_tensor(p, i, err));
    summarise(p);
    return label(p, err);
}

wb_status wb_plan_tensors(const wb_model *model, const wb_format *format,
                          const wb_write_options *options, wb_report *report, wb_model **out,
                          wb_error *err) {
    planner p = {.model = model, .format = format, .options = options, .report = report};
    WB_TRY(wb_model_new(model, &p.planned, err));
    wb_status status = plan_all(&p, err);
    wb_mixer_free(&p.mixer);
    wb_ties_free(&p.ties);
    if (status)
        wb_model_release(p.planned);
    else
        *out = p.planned;
    return status;
}
