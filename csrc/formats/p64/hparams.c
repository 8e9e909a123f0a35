#include "formats/p64/hparams.h"

#include <math.h>

#include "base/text.h"
#include "formats/p64/names.h"
#include "model/value.h"

#define ARCHITECTURE_KEY "general.architecture"
/* The prefix of the keys when the file does not say which architecture it is. */
#define OWN_PREFIX "p64"
#define PLE_KEY OWN_PREFIX ".ple"

/* GGUF's keys without their prefix. Reading gives a field its first key, so where a field stands
 * for either of two GGUF keys, it comes back under a name of its own. */
static const struct {
    const char *name, *keys[3];
} fields[WB_P64_FIELD_COUNT] = {
    {"n_layer", {"block_count"}},
    {"n_embd", {"embedding_length"}},
    {"n_head", {"attention.head_count"}},
    {"n_kv_head", {"attention.head_count_kv"}},
    {"vocab_size", {"vocab_size"}},
    {"rope_freq_base", {"rope.freq_base"}},
    {"rope_scale", {"rope.scaling.factor", "rope.scale_linear"}},
    {"head_dim", {"attention.head_dim", "attention.key_length", "attention.value_length"}},
    {"head_dim_swa",
     {"attention.head_dim_swa", "attention.key_length_swa", "attention.value_length_swa"}},
    {"sliding_window", {"attention.sliding_window"}},
    {"shared_kv_layers", {"attention.shared_kv_layers"}},
    {"logit_softcap", {"final_logit_softcapping", "attention.logit_softcapping"}},
    {"architecture", {"architecture_id"}},
    {"arch_flags", {NULL}},
    {"ssm_conv_kernel", {"ssm.conv_kernel"}},
    {"ssm_state_size", {"ssm.state_size"}},
    {"ssm_group_count", {"ssm.group_count"}},
    {"ssm_time_step_rank", {"ssm.time_step_rank"}},
    {"ssm_inner_size", {"ssm.inner_size"}},
    {"full_attention_interval", {"full_attention_interval"}},
    {"expert_count", {"expert_count"}},
    {"expert_used_count", {"expert_used_count"}},
};

enum { GRANITE_HYBRID = 11, QWEN4_EXP = 12, OTHER_ARCHITECTURE = 255 };

/* By upstream's id. `exact`: the id can only have come from the first name. */
static const struct {
    bool exact;
    const char *names[7];
} architectures[] = {
    [1] = {true, {"llama", "llama2", "llama3"}},
    [2] = {true, {"gemma"}},
    [3] = {true, {"gemma2"}},
    [4] = {true, {"gemma3"}},
    [5] = {false, {"gemma4"}},
    [6] = {false, {"qwen2", "qwen2vl", "qwen3", "qwen3.5", "qwen3.6", "qwen35", "qwen36"}},
    [7] = {false, {"glm", "glm4", "glm4.7", "chatglm"}},
    [8] = {false, {"phi", "phi3", "phi4"}},
    [9] = {false, {"deepseek", "deepseek2", "deepseek3", "deepseek_moe"}},
    [10] = {true, {"qwen35moe", "qwen3.5moe", "qwen3.6moe"}},
    [GRANITE_HYBRID] = {false, {"granitehybrid", "granite-hybrid", "granite_hybrid"}},
    [QWEN4_EXP] = {false, {"qwen4exp", "qwen4_exp"}},
};

const char *wb_p64_field_name(wb_p64_field field) {
    return fields[field].name;
}

bool wb_p64_field_is_float(wb_p64_field field) {
    return field == WB_P64_ROPE_FREQ_BASE || field == WB_P64_ROPE_SCALE ||
           field == WB_P64_LOGIT_SOFTCAP;
}

static uint32_t bits_of(float number) {
    return wb_load_u32(&number);
}

static const char *exact_architecture(uint32_t id) {
    return id < WB_COUNT(architectures) && architectures[id].exact ? architectures[id].names[0]
                                                                   : NULL;
}

static uint32_t architecture_id(wb_str name) {
    for (uint32_t id = 0; id < WB_COUNT(architectures); id++)
        for (size_t i = 0; i < WB_COUNT(architectures[id].names) && architectures[id].names[i]; i++)
            if (wb_str_is_caseless(name, architectures[id].names[i]))
                return id;
    return name.size ? OTHER_ARCHITECTURE : 0;
}

/* ---- From a file to metadata ---- */

static bool says_something(const wb_p64_hparams *hparams, wb_p64_field field) {
    uint32_t word = hparams->words[field];
    if (field == WB_P64_ARCHITECTURE && exact_architecture(word))
        return false;
    return fields[field].keys[0] && word != 0 && (field != WB_P64_ROPE_SCALE || word != bits_of(1));
}

/* The vision writer's values are constants, and the raw writer's one value is a count of names. */
static bool describes_model(const wb_p64_hparams *hparams, wb_p64_profile profile) {
    const uint32_t *rest = hparams->words + 1;
    if (profile == WB_P64_RAW)
        return !wb_p64_all_zero((wb_str){(const char *)rest, sizeof hparams->words - sizeof *rest});
    return profile == WB_P64_GGUF;
}

wb_status wb_p64_expose_hparams(wb_model *model, const wb_p64_hparams *hparams,
                                wb_p64_profile profile, wb_error *err) {
    if (!describes_model(hparams, profile))
        return WB_OK;
    const char *architecture = exact_architecture(hparams->words[WB_P64_ARCHITECTURE]);
    if (architecture)
        WB_TRY(wb_model_link(model, WB_METADATA, wb_cstr(ARCHITECTURE_KEY),
                             wb_value_from_text(WB_TYPE_STRING, wb_cstr(architecture)), err));
    for (wb_p64_field field = 0; field < WB_P64_FIELD_COUNT; field++) {
        if (!says_something(hparams, field))
            continue;
        const char *key =
            wb_arena_printf(&model->arena, "%s.%s", architecture ? architecture : OWN_PREFIX,
                            fields[field].keys[0]);
        if (!key)
            return wb_fail_memory(err);
        wb_value value = {.type = wb_p64_field_is_float(field) ? WB_TYPE_F32 : WB_TYPE_U32,
                          .bits = hparams->words[field]};
        WB_TRY(wb_model_link(model, WB_METADATA, wb_cstr(key), value, err));
    }
    if (!hparams->ple.size)
        return WB_OK;
    return wb_model_link(model, WB_METADATA, wb_cstr(PLE_KEY),
                         wb_value_from_array(WB_TYPE_U8, hparams->ple.size, hparams->ple), err);
}

/* ---- From metadata to a file ---- */

static bool has_prefix(wb_str key, wb_str prefix) {
    return key.size > prefix.size && key.data[prefix.size] == '.' &&
           wb_str_equal((wb_str){key.data, prefix.size}, prefix);
}

/* The field that a metadata entry fills and the word to put there; false if there is none. */
static bool field_of(wb_str architecture, wb_str key, const wb_value *value, wb_p64_field *field,
                     uint32_t *word) {
    size_t dot = has_prefix(key, architecture) ? architecture.size : wb_str_find(key, ".");
    if (dot == SIZE_MAX)
        return false;
    wb_str suffix = wb_str_after(key, dot + 1);
    for (*field = 0; *field < WB_P64_FIELD_COUNT; ++*field) {
        for (size_t i = 0; i < WB_COUNT(fields->keys) && fields[*field].keys[i]; i++) {
            if (!wb_str_is(suffix, fields[*field].keys[i]))
                continue;
            wb_value cast = {0};
            bool is_float = wb_p64_field_is_float(*field);
            bool fits = wb_value_cast(value, is_float ? WB_TYPE_F32 : WB_TYPE_U32, &cast);
            *word = (uint32_t)cast.bits;
            return fits && (!is_float || (isfinite(wb_load_f32(word)) && wb_load_f32(word) >= 0));
        }
    }
    return false;
}

static wb_str ple_of(const wb_value *value) {
    bool fits = value && value->type == WB_TYPE_ARRAY && value->item_type == WB_TYPE_U8 &&
                value->count == WB_P64_PLE_SIZE;
    return fits ? value->data : (wb_str){"", 0};
}

/* Any prefix will do, but the architecture's own has the last word. */
wb_p64_hparams wb_p64_stated_hparams(const wb_model *model) {
    wb_p64_hparams hparams = {.ple = ple_of(wb_model_lookup(model, WB_METADATA, wb_cstr(PLE_KEY)))};
    wb_str architecture = wb_model_text(model, ARCHITECTURE_KEY);
    bool settled[WB_P64_FIELD_COUNT] = {0};
    for (size_t i = 0; i < wb_model_entry_count(model, WB_METADATA); i++) {
        wb_str key;
        const wb_value *value = wb_model_entry(model, WB_METADATA, i, &key);
        wb_p64_field field;
        uint32_t word;
        bool own = has_prefix(key, architecture);
        if (field_of(architecture, key, value, &field, &word) && word && (own || !settled[field])) {
            hparams.words[field] = word;
            settled[field] = own;
        }
    }
    if (architecture.size)
        hparams.words[WB_P64_ARCHITECTURE] = architecture_id(architecture);
    return hparams;
}

static void fill(wb_p64_hparams *hparams, wb_p64_field field, uint64_t fallback) {
    if (hparams->words[field] == 0 && fallback <= UINT32_MAX)
        hparams->words[field] = (uint32_t)fallback;
}

static uint32_t layers_by_name(const wb_model *model, wb_p64_profile profile,
                               wb_role_finder *find_role) {
    uint32_t layers = 0;
    for (size_t i = 0; i < wb_model_count(model); i++) {
        wb_str name = wb_model_tensor(model, i)->name;
        wb_p64_place place = profile == WB_P64_GGUF ? wb_p64_place_of_gguf_name(name)
                                                    : wb_p64_place_of_any_name(name, find_role);
        if (wb_p64_role_has_layer(place.role) && place.layer >= layers)
            layers = place.layer + 1;
    }
    return layers;
}

static bool has_tensor(const wb_model *model, const char *name) {
    return wb_model_find(model, wb_cstr(name)) != NULL;
}

static void fill_architecture(wb_p64_hparams *hparams, const wb_model *model) {
    uint32_t *words = hparams->words;
    bool ple = has_tensor(model, "per_layer_token_embd.weight") ||
               has_tensor(model, "ple.ple_embedding.ngram_embedding.weight");
    const bool traits[] = {ple, words[WB_P64_SLIDING_WINDOW] || words[WB_P64_HEAD_DIM_SWA],
                           words[WB_P64_SHARED_KV_LAYERS] != 0,
                           has_tensor(model, "blk.0.attn_q_norm.weight"),
                           words[WB_P64_LOGIT_SOFTCAP] != 0};
    for (size_t bit = 0; bit < WB_COUNT(traits); bit++)
        words[WB_P64_ARCH_FLAGS] |= (uint32_t)traits[bit] << bit;
    if (words[WB_P64_ARCHITECTURE] != 0 && words[WB_P64_ARCHITECTURE] != OTHER_ARCHITECTURE)
        return;
    if (ple)
        words[WB_P64_ARCHITECTURE] = QWEN4_EXP;
    else if (has_tensor(model, "blk.0.ssm_in.weight") &&
             has_tensor(model, "blk.0.ssm_conv1d.weight"))
        words[WB_P64_ARCHITECTURE] = GRANITE_HYBRID;
}

/* Revision 1 fills a gap with what GGUF means by it, and revision 2 with upstream's constant. */
static void fill_gguf_defaults(wb_p64_hparams *hparams, const wb_model *model, int revision) {
    const wb_tensor *embedding = wb_model_find(model, wb_cstr("token_embd.weight"));
    if (embedding && embedding->form.ndim == 2) {
        if (revision == 2)
            hparams->words[WB_P64_VOCAB_SIZE] = 0;
        fill(hparams, WB_P64_VOCAB_SIZE, embedding->form.shape[0]);
        fill(hparams, WB_P64_N_EMBD, embedding->form.shape[1]);
    }
    const wb_value *tokens = wb_model_lookup(model, WB_METADATA, wb_cstr("tokenizer.ggml.tokens"));
    if (revision == 1 && tokens && tokens->type == WB_TYPE_ARRAY)
        fill(hparams, WB_P64_VOCAB_SIZE, tokens->count);
    fill(hparams, WB_P64_N_KV_HEAD, wb_max(hparams->words[WB_P64_N_HEAD], revision == 2));
    fill(hparams, WB_P64_ROPE_FREQ_BASE, bits_of(revision == 2 ? 100000 : 10000));
    fill(hparams, WB_P64_ROPE_SCALE, bits_of(1));
    fill_architecture(hparams, model);
}

wb_p64_hparams wb_p64_complete_hparams(const wb_model *model, wb_p64_profile profile, int revision,
                                       wb_role_finder *find_role) {
    wb_p64_hparams hparams = wb_p64_stated_hparams(model);
    if (profile == WB_P64_GGUF)
        fill_gguf_defaults(&hparams, model, revision);
    if (hparams.words[WB_P64_N_LAYER] == 0 && (profile != WB_P64_GGUF || revision == 1))
        hparams.words[WB_P64_N_LAYER] = layers_by_name(model, profile, find_role);
    return hparams;
}

bool wb_p64_hparams_hold(const wb_p64_hparams *hparams, const wb_model *model, wb_str key,
                         const wb_value *value) {
    wb_str architecture = wb_model_text(model, ARCHITECTURE_KEY);
    if (wb_str_is(key, ARCHITECTURE_KEY)) {
        const char *kept = exact_architecture(hparams->words[WB_P64_ARCHITECTURE]);
        return kept && wb_str_is(architecture, kept);
    }
    if (wb_str_is(key, PLE_KEY))
        return hparams->ple.size != 0;
    wb_p64_field field;
    uint32_t word;
    return field_of(architecture, key, value, &field, &word) && hparams->words[field] == word;
}
