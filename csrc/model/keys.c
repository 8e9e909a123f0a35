#include "model/keys.h"

#include <math.h>

#include "base/json.h"
#include "base/text.h"
#include "model/value.h"

/* Globs, separated by spaces. A first dot stands for the architecture's name and a dot. */
static const struct {
    wb_type type;
    const char *keys;
} well_known[] = {
    {WB_TYPE_U32,
     "general.alignment general.file_type general.quantization_version tokenizer.ggml.*_token_id "
     "tokenizer.ggml.token_type_count .*block_count .*context_length .embedding_length* "
     ".*feed_forward_length .features_length .vocab_size .pooling_type .decoder_start_token_id "
     ".attention.*head_count* .attention.*key_length* .attention.value_length* "
     ".attention.*_lora_rank .attention.sliding_window .attention.sliding_window_pattern "
     ".attention.shared_kv_layers .attention.relative_buckets_count .attention.temperature_length "
     ".attention.indexer.top_k .attention.group_norm_groups .rope.dimension_count* .expert*_count "
     ".expert_gating_func .experts_per_group .moe_every_n_layers .moe_latent_size "
     ".interleave_moe_layer_step .full_attention_interval .nextn_predict_layers "
     ".n_deepstack_layers .ssm.conv_kernel .ssm.*_size .ssm.group_count .ssm.time_step_rank "
     ".shortconv.l_cache .kda.head_dim .wkv.head_size .time_*_extra_dim .token_shift_count "
     ".rescale_every_n_layers .altup.active_idx .altup.num_inputs"},
    {WB_TYPE_I32,
     "general.sampling.top_k general.sampling.mirostat general.sampling.penalty_last_n "
     "tokenizer.ggml.token_type .rope.dimension_sections"},
    {WB_TYPE_F32,
     "general.sampling.temp general.sampling.*_p general.sampling.mirostat_* "
     "general.sampling.xtc_* "
     "general.sampling.penalty_repeat tokenizer.ggml.scores adapter.lora.alpha "
     ".attention.*_epsilon "
     ".attention.*scale .attention.clamp_kqv .attention.max_alibi_bias .*_logit_softcapping "
     ".embedding_scale .logit_scale .residual_scale .expert_*_scale .activation_sparsity_scale "
     ".swiglu_clamp_* .rope.freq_base* .rope.scale_linear .rope.scaling.*factor "
     ".rope.scaling.alpha .rope.scaling.yarn_*"},
    {WB_TYPE_BOOL, "tokenizer.ggml.add_*_token tokenizer.ggml.add_space_prefix "
                   "tokenizer.ggml.remove_extra_whitespaces .attention.causal .expert_weights_norm "
                   ".rope.scaling.finetuned .ssm.dt_b_c_rms .swin_norm .use_parallel_residual"},
    {WB_TYPE_STRING,
     "general.name general.basename general.finetune general.version general.size_label "
     "general.author general.organization general.description general.license "
     "general.sampling.sequence .rope.scaling.type"},
};

static bool matches_any(const char *globs, wb_str key) {
    while (*globs) {
        wb_str glob = {globs, strcspn(globs, " ")};
        if (glob.data[0] == key.data[0] && wb_glob_match(glob, key))
            return true;
        globs += glob.size + (globs[glob.size] == ' ');
    }
    return false;
}

bool wb_key_type(const wb_model *model, wb_str key, wb_type *out) {
    size_t dot = wb_str_find(key, ".");
    if (dot == SIZE_MAX || dot == 0)
        return false;
    if (wb_str_equal((wb_str){key.data, dot}, wb_model_text(model, "general.architecture")))
        key = wb_str_after(key, dot);
    for (size_t i = 0; i < WB_COUNT(well_known); i++) {
        if (matches_any(well_known[i].keys, key)) {
            *out = well_known[i].type;
            return true;
        }
    }
    return false;
}

/* Where a count may be given for each layer, the list may be of either sign, or of flags. */
static bool suits_list(wb_type item_type, wb_type type) {
    return item_type == type || type == WB_TYPE_STRING ||
           (type == WB_TYPE_U32 && (item_type == WB_TYPE_I32 || item_type == WB_TYPE_BOOL));
}

bool wb_key_is_mistyped(const wb_model *model, wb_str key, const wb_value *value) {
    wb_type type;
    if (!wb_key_type(model, key, &type))
        return false;
    return value->type == WB_TYPE_ARRAY ? !suits_list(value->item_type, type) : value->type != type;
}

static bool convert_number(double number, wb_type type, wb_value *out) {
    if (type == WB_TYPE_BOOL) {
        *out = wb_value_from_int(type, number == 1);
        return number == 0 || number == 1;
    }
    bool whole = fabs(number) <= UINT32_MAX && number == floor(number);
    wb_value wide = whole ? wb_value_from_int(WB_TYPE_I64, (int64_t)number)
                          : wb_value_from_float(WB_TYPE_F64, number);
    return wb_value_cast(&wide, type, out);
}

static bool convert_scalar(const wb_json *json, wb_type type, wb_value *out) {
    double number;
    return wb_json_to_double(json, &number) && convert_number(number, type, out);
}

static bool convert_json(const wb_json *json, wb_type type, wb_buffer *items, wb_value *out) {
    if (json->type != WB_JSON_ARRAY)
        return convert_scalar(json, type, out);
    WB_JSON_EACH(child, json) {
        wb_value item;
        if (!convert_scalar(child, type, &item))
            return false;
        wb_value_put(items, &item);
    }
    *out = wb_value_from_array(type, json->count, wb_buffer_str(items));
    return true;
}

static wb_status refuse(wb_type type, wb_error *err) {
    return wb_fail(err, WB_ERR_ARGUMENT, "llama.cpp needs a value of type %s, which this is not",
                   wb_type_name(type));
}

static wb_status convert_text(wb_str text, wb_type type, wb_buffer *items, wb_value *out,
                              wb_error *err) {
    bool is_true = wb_str_is_caseless(text, "true");
    if (type == WB_TYPE_BOOL && (is_true || wb_str_is_caseless(text, "false"))) {
        *out = wb_value_from_int(type, is_true);
        return WB_OK;
    }
    wb_arena arena = {0};
    const wb_json *json;
    wb_status status = wb_json_parse(text, &arena, &json, err);
    if (status == WB_ERR_FORMAT || (!status && !convert_json(json, type, items, out)))
        status = refuse(type, err);
    wb_arena_free(&arena);
    return status;
}

static bool convert_numbers(const wb_value *value, wb_type type, wb_buffer *storage,
                            wb_value *out) {
    double number;
    if (value->type == WB_TYPE_ARRAY)
        return wb_value_cast_array(value, type == WB_TYPE_U32 ? WB_TYPE_I32 : type, storage, out);
    if (type != WB_TYPE_STRING)
        return wb_value_to_float(value, &number) && convert_number(number, type, out);
    bool written = wb_value_put_json(storage, value);
    *out = wb_value_from_text(type, wb_buffer_str(storage));
    return written;
}

wb_status wb_key_convert(const wb_value *value, wb_type type, wb_buffer *storage, wb_value *out,
                         wb_error *err) {
    storage->size = 0;
    if (value->type == WB_TYPE_STRING)
        WB_TRY(convert_text(value->data, type, storage, out, err));
    else if (!convert_numbers(value, type, storage, out))
        return refuse(type, err);
    return wb_buffer_check(storage, err);
}
