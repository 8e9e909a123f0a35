#include "arch/roles.h"

#include "base/bytes.h"
#include "base/text.h"

enum { MOST_DIGITS = 9 };

typedef enum scope {
    ANYWHERE,
    IN_LAYER,
    NO_LAYER,
    WHOLE /* the word is all of the name but its last part */
} scope;

/* A name has this role if `word` is one or more of its dot-separated parts, and `beside` too. */
typedef struct spelling {
    wb_str word;
    const char *beside;
    const char *role;
    scope where;
    bool common;
} spelling;

/* clang-format off */
#define WORD(text) {text, sizeof(text) - 1}
#define GGUF(role) {WORD(role), NULL, role, ANYWHERE, true}
#define COMMON(word, beside, role, where) {WORD(word), beside, role, where, true}
#define OTHER(word, beside, role, where) {WORD(word), beside, role, where, false}

/* The first row that fits a name decides. */
static const spelling spellings[] = {
    GGUF("output_norm"),
    COMMON("model.norm",             NULL,             "output_norm",          WHOLE),
    COMMON("token_embd",             "per_layer",      "per_layer_token_embd", ANYWHERE),
    COMMON("embed_tokens",           "per_layer",      "per_layer_token_embd", ANYWHERE),
    GGUF("token_embd"),
    COMMON("embed_tokens",           NULL,             "token_embd",           ANYWHERE),
    COMMON("lm_head",                NULL,             "output",               ANYWHERE),
    COMMON("output",                 NULL,             "output",               WHOLE),
    OTHER("embed_tokens_per_layer",  NULL,             "per_layer_token_embd", NO_LAYER),
    OTHER("wte",                     NULL,             "token_embd",           NO_LAYER),
    OTHER("embed_in",                NULL,             "token_embd",           NO_LAYER),
    OTHER("tok_embeddings",          NULL,             "token_embd",           NO_LAYER),
    OTHER("word_embeddings",         NULL,             "token_embd",           NO_LAYER),
    OTHER("wpe",                     NULL,             "position_embd",        NO_LAYER),
    OTHER("embed_positions",         NULL,             "position_embd",        NO_LAYER),
    OTHER("position_embeddings",     NULL,             "position_embd",        NO_LAYER),
    OTHER("token_type_embeddings",   NULL,             "token_types",          NO_LAYER),
    OTHER("embeddings.LayerNorm",    NULL,             "token_embd_norm",      NO_LAYER),
    OTHER("embed_out",               NULL,             "output",               NO_LAYER),
    OTHER("output_layer",            NULL,             "output",               NO_LAYER),
    OTHER("model.norm",              NULL,             "output_norm",          NO_LAYER),
    OTHER("language_model.norm",     NULL,             "output_norm",          NO_LAYER),
    OTHER("norm",                    NULL,             "output_norm",          WHOLE),
    OTHER("ln_f",                    NULL,             "output_norm",          NO_LAYER),
    OTHER("norm_f",                  NULL,             "output_norm",          NO_LAYER),
    OTHER("final_layernorm",         NULL,             "output_norm",          NO_LAYER),
    OTHER("final_layer_norm",        NULL,             "output_norm",          NO_LAYER),

    OTHER("indexer.q_proj",          NULL,             "indexer.q_proj",       IN_LAYER),
    OTHER("indexer.k_proj",          NULL,             "indexer.k_proj",       IN_LAYER),
    GGUF("attn_q"),
    COMMON("q_proj",                 NULL,             "attn_q",               ANYWHERE),
    GGUF("attn_k"),
    COMMON("k_proj",                 NULL,             "attn_k",               ANYWHERE),
    GGUF("attn_v"),
    COMMON("v_proj",                 NULL,             "attn_v",               ANYWHERE),
    GGUF("attn_output"),
    COMMON("o_proj",                 NULL,             "attn_output",          ANYWHERE),
    OTHER("wq",                      "attention",      "attn_q",               IN_LAYER),
    OTHER("wk",                      "attention",      "attn_k",               IN_LAYER),
    OTHER("wv",                      "attention",      "attn_v",               IN_LAYER),
    OTHER("wo",                      "attention",      "attn_output",          IN_LAYER),
    OTHER("self.query",              NULL,             "attn_q",               IN_LAYER),
    OTHER("self.key",                NULL,             "attn_k",               IN_LAYER),
    OTHER("self.value",              NULL,             "attn_v",               IN_LAYER),
    OTHER("attention.output.dense",  NULL,             "attn_output",          IN_LAYER),
    OTHER("attention.dense",         NULL,             "attn_output",          IN_LAYER),
    OTHER("self_attention.dense",    NULL,             "attn_output",          IN_LAYER),
    OTHER("self_attn.dense",         NULL,             "attn_output",          IN_LAYER),
    OTHER("self_attn.out_proj",      NULL,             "attn_output",          IN_LAYER),
    OTHER("attn.out_proj",           NULL,             "attn_output",          IN_LAYER),
    OTHER("attn.c_proj",             NULL,             "attn_output",          IN_LAYER),
    OTHER("attn.c_attn",             NULL,             "attn_qkv",             IN_LAYER),
    OTHER("qkv_proj",                NULL,             "attn_qkv",             IN_LAYER),
    OTHER("query_key_value",         NULL,             "attn_qkv",             IN_LAYER),
    OTHER("Wqkv",                    NULL,             "attn_qkv",             IN_LAYER),
    OTHER("q_a_proj",                NULL,             "attn_q_a",             IN_LAYER),
    OTHER("q_b_proj",                NULL,             "attn_q_b",             IN_LAYER),
    OTHER("kv_a_proj_with_mqa",      NULL,             "attn_kv_a_mqa",        IN_LAYER),
    OTHER("kv_b_proj",               NULL,             "attn_kv_b",            IN_LAYER),
    OTHER("self_attn.gate_proj",     NULL,             "attn_gate",            IN_LAYER),
    OTHER("in_proj_qkv",             "linear_attn",    "attn_qkv",             IN_LAYER),
    OTHER("in_proj_z",               "linear_attn",    "attn_gate",            IN_LAYER),
    OTHER("in_proj_a",               "linear_attn",    "ssm_alpha",            IN_LAYER),
    OTHER("in_proj_b",               "linear_attn",    "ssm_beta",             IN_LAYER),
    OTHER("linear_attn.out_proj",    NULL,             "ssm_out",              IN_LAYER),
    OTHER("linear_attn.conv1d",      NULL,             "ssm_conv1d",           IN_LAYER),
    OTHER("conv.in_proj",            NULL,             "shortconv.in_proj",    IN_LAYER),
    OTHER("conv.out_proj",           NULL,             "shortconv.out_proj",   IN_LAYER),
    OTHER("conv.conv",               NULL,             "shortconv.conv",       IN_LAYER),
    OTHER("per_layer_input_gate",    NULL,             "inp_gate",             IN_LAYER),
    OTHER("per_layer_projection",    NULL,             "proj",                 IN_LAYER),

    GGUF("ffn_gate_inp"),
    COMMON("gate_inp",               NULL,             "ffn_gate_inp",         ANYWHERE),
    COMMON("gate",                   "mlp",            "ffn_gate_inp",         ANYWHERE),
    OTHER("block_sparse_moe.gate",   NULL,             "ffn_gate_inp",         IN_LAYER),
    OTHER("feed_forward.gate",       NULL,             "ffn_gate_inp",         IN_LAYER),
    OTHER("router",                  NULL,             "ffn_gate_inp",         IN_LAYER),
    OTHER("shared_expert_gate",      NULL,             "ffn_gate_inp_shexp",   IN_LAYER),
    GGUF("ffn_gate_shexp"),
    COMMON("gate_proj",              "shared_expert",  "ffn_gate_shexp",       ANYWHERE),
    GGUF("ffn_up_shexp"),
    COMMON("up_proj",                "shared_expert",  "ffn_up_shexp",         ANYWHERE),
    GGUF("ffn_down_shexp"),
    COMMON("down_proj",              "shared_expert",  "ffn_down_shexp",       ANYWHERE),
    OTHER("gate_proj",               "shared_experts", "ffn_gate_shexp",       IN_LAYER),
    OTHER("up_proj",                 "shared_experts", "ffn_up_shexp",         IN_LAYER),
    OTHER("down_proj",               "shared_experts", "ffn_down_shexp",       IN_LAYER),
    GGUF("ffn_gate_exps"),
    COMMON("gate_proj",              "experts",        "ffn_gate_exps",        ANYWHERE),
    GGUF("ffn_up_exps"),
    COMMON("up_proj",                "experts",        "ffn_up_exps",          ANYWHERE),
    GGUF("ffn_down_exps"),
    COMMON("down_proj",              "experts",        "ffn_down_exps",        ANYWHERE),
    OTHER("gate_up_proj",            "experts",        "ffn_gate_up_exps",     IN_LAYER),
    OTHER("w1",                      "experts",        "ffn_gate_exps",        IN_LAYER),
    OTHER("w3",                      "experts",        "ffn_up_exps",          IN_LAYER),
    OTHER("w2",                      "experts",        "ffn_down_exps",        IN_LAYER),
    GGUF("ffn_gate"),
    COMMON("gate_proj",              NULL,             "ffn_gate",             ANYWHERE),
    GGUF("ffn_up"),
    COMMON("up_proj",                NULL,             "ffn_up",               ANYWHERE),
    GGUF("ffn_down"),
    COMMON("down_proj",              NULL,             "ffn_down",             ANYWHERE),
    OTHER("gate_up_proj",            NULL,             "ffn_up",               IN_LAYER),
    OTHER("feed_forward.w1",         NULL,             "ffn_gate",             IN_LAYER),
    OTHER("feed_forward.w3",         NULL,             "ffn_up",               IN_LAYER),
    OTHER("feed_forward.w2",         NULL,             "ffn_down",             IN_LAYER),
    OTHER("c_fc",                    NULL,             "ffn_up",               IN_LAYER),
    OTHER("mlp.c_proj",              NULL,             "ffn_down",             IN_LAYER),
    OTHER("fc1",                     NULL,             "ffn_up",               IN_LAYER),
    OTHER("fc2",                     NULL,             "ffn_down",             IN_LAYER),
    OTHER("fc_in",                   NULL,             "ffn_up",               IN_LAYER),
    OTHER("fc_out",                  NULL,             "ffn_down",             IN_LAYER),
    OTHER("dense_h_to_4h",           NULL,             "ffn_up",               IN_LAYER),
    OTHER("dense_4h_to_h",           NULL,             "ffn_down",             IN_LAYER),
    OTHER("intermediate.dense",      NULL,             "ffn_up",               IN_LAYER),
    OTHER("output.dense",            NULL,             "ffn_down",             IN_LAYER),

    GGUF("attn_sub_norm"),
    COMMON("self_attn_layer_norm",   NULL,             "attn_sub_norm",        ANYWHERE),
    GGUF("ffn_sub_norm"),
    COMMON("mlp_layer_norm",         NULL,             "ffn_sub_norm",         ANYWHERE),
    GGUF("attn_norm"),
    COMMON("input_layernorm",        NULL,             "attn_norm",            ANYWHERE),
    GGUF("ffn_norm"),
    COMMON("post_attention_layernorm", NULL,           "ffn_norm",             ANYWHERE),
    OTHER("ln_1",                    NULL,             "attn_norm",            IN_LAYER),
    OTHER("attention_norm",          NULL,             "attn_norm",            IN_LAYER),
    OTHER("operator_norm",           NULL,             "attn_norm",            IN_LAYER),
    OTHER("ln_2",                    NULL,             "ffn_norm",             IN_LAYER),
    OTHER("pre_feedforward_layernorm", NULL,           "ffn_norm",             IN_LAYER),
    OTHER("post_feedforward_layernorm", NULL,          "post_ffw_norm",        IN_LAYER),
    OTHER("q_norm",                  NULL,             "attn_q_norm",          IN_LAYER),
    OTHER("k_norm",                  NULL,             "attn_k_norm",          IN_LAYER),
    OTHER("q_a_layernorm",           NULL,             "attn_q_a_norm",        IN_LAYER),
    OTHER("kv_a_layernorm",          NULL,             "attn_kv_a_norm",       IN_LAYER),
    OTHER("attention.output.LayerNorm", NULL,          "attn_output_norm",     IN_LAYER),
    OTHER("output.LayerNorm",        NULL,             "layer_output_norm",    IN_LAYER),

    OTHER("per_layer_token_embd",    NULL,             "per_layer_token_embd", WHOLE),
    OTHER("position_embd",           NULL,             "position_embd",        WHOLE),
    OTHER("token_types",             NULL,             "token_types",          WHOLE),
    OTHER("token_embd_norm",         NULL,             "token_embd_norm",      WHOLE),
    OTHER("rope_freqs",              NULL,             "rope_freqs",           WHOLE),
};

/* Globs over roles. The first that matches decides. */
static const struct { const char *roles; wb_role_group group; } groups[] = {
    {"*token_embd",   WB_GROUP_EMBEDDING},
    {"output",        WB_GROUP_HEAD},
    {"*attn_q",       WB_GROUP_QUERY},
    {"*attn_k",       WB_GROUP_KEY},
    {"*attn_v",       WB_GROUP_VALUE},
    {"*attn_qkv",     WB_GROUP_VALUE},
    {"attn_kv_b",     WB_GROUP_VALUE},
    {"*attn_output",  WB_GROUP_ATTENTION_OUTPUT},
    {"ffn_gate_inp*", WB_GROUP_OTHER},
    {"ffn_gate*",     WB_GROUP_GATE},
    {"ffn_up*",       WB_GROUP_UP},
    {"ffn_down*",     WB_GROUP_DOWN},
};

/* Globs over GGUF names: norms, routers, tables of positions, convolutions and small matrices. */
static const char *const never_quantized[] = {
    "*_norm.weight", "*ffn_gate_inp.weight", "*ffn_gate_tid2eid.weight", "*indexer.[qk]_proj.weight",
    "*position_embd*", "token_types.weight", "*attn_rel_b.weight", "*.rel_pos*", "*sam.pos_embd*",
    "*ssm_conv1d*", "*shortconv.conv.weight", "*.patch_embd*", "*.patch_merger*", "*sam.neck.*",
    "*sam.net_*", "*a.rvq.codebook*", "*mm.a.code_embd*", "*altup*", "*laurel*",
    "*per_layer_model_proj*", "*time_mix_first.weight", "*time_mix_[wvag][012].weight",
    "*time_mix_decay_w[12].weight", "*time_mix_lerp_fused.weight",
};
/* clang-format on */

/* Takes the first part, and the dot after it, off the text. */
static wb_str take_part(wb_str *text) {
    const char *dot = memchr(text->data, '.', text->size);
    wb_str part = {text->data, dot ? (size_t)(dot - text->data) : text->size};
    *text = wb_str_after(*text, part.size + (dot != NULL));
    return part;
}

static bool starts_with_parts(wb_str text, wb_str word) {
    return text.size >= word.size && text.data[0] == word.data[0] &&
           (text.size == word.size || text.data[word.size] == '.') &&
           memcmp(text.data, word.data, word.size) == 0;
}

static bool has_part(wb_str name, const char *word) {
    while (name.size)
        if (wb_str_is(take_part(&name), word))
            return true;
    return false;
}

/* What follows the word that starts the text. */
static wb_str after_word(wb_str text, wb_str word) {
    return wb_str_after(text, wb_min(word.size + 1, text.size));
}

/* An expert's number follows the part "experts". The first other number is the layer's. */
static void find_numbers(wb_str name, wb_role *role) {
    wb_str previous = {"", 0};
    for (wb_str rest = name; rest.size;) {
        wb_str part = take_part(&rest);
        uint64_t number;
        bool is_number = part.size <= MOST_DIGITS && wb_str_to_u64(part, &number);
        if (is_number && wb_str_is(previous, "experts")) {
            role->expert = (int64_t)number;
        } else if (is_number && role->layer < 0) {
            role->layer = (int64_t)number;
            role->prefix = (wb_str){name.data, (size_t)(part.data - name.data) + part.size};
        }
        previous = part;
    }
}

/* Whether a row fits the name, given that its word starts `rest`. */
static bool fits(const spelling *row, wb_str name, wb_str rest, bool in_layer) {
    if (row->beside && !has_part(name, row->beside))
        return false;
    if (row->where == WHOLE)
        return rest.data == name.data && wb_str_find(after_word(rest, row->word), ".") == SIZE_MAX;
    return row->where == ANYWHERE || in_layer == (row->where == IN_LAYER);
}

static void find_spelling(wb_str name, bool only_common, wb_role *role) {
    const spelling *best = spellings + WB_COUNT(spellings);
    for (wb_str rest = name; rest.size; take_part(&rest)) {
        for (const spelling *row = spellings; row < best; row++) {
            if (!starts_with_parts(rest, row->word) || (only_common && !row->common) ||
                !fits(row, name, rest, role->layer >= 0))
                continue;
            best = row;
            role->name = wb_cstr(row->role);
            role->parameter = after_word(rest, row->word);
        }
    }
}

/* In a GGUF's layer, the role is all that stands between the number and the parameter. */
static bool read_gguf_name(wb_str name, wb_role *role) {
    if (role->layer < 0 || !has_part(role->prefix, "blk"))
        return false;
    wb_str stem = after_word(name, role->prefix), rest = stem;
    if (rest.size)
        take_part(&rest);
    while (wb_str_find(rest, ".") != SIZE_MAX && !wb_str_starts_with(rest, "weight."))
        take_part(&rest);
    role->parameter = rest;
    role->name = (wb_str){stem.data, stem.size - rest.size - (rest.size != 0)};
    return true;
}

static wb_role unknown_role(void) {
    return (wb_role){{"", 0}, {"", 0}, {"", 0}, -1, -1};
}

wb_role wb_role_of(wb_str name) {
    wb_role role = unknown_role();
    find_numbers(name, &role);
    if (!read_gguf_name(name, &role))
        find_spelling(name, false, &role);
    return role;
}

wb_str wb_common_role_of(wb_str name) {
    wb_role role = unknown_role();
    find_spelling(name, true, &role);
    return role.name;
}

wb_role_group wb_role_group_of(wb_str name) {
    wb_str role = wb_role_of(name).name;
    for (size_t i = 0; i < WB_COUNT(groups); i++)
        if (wb_glob_match(wb_cstr(groups[i].roles), role))
            return groups[i].group;
    return WB_GROUP_OTHER;
}

bool wb_role_is_never_quantized(wb_str name) {
    for (size_t i = 0; i < WB_COUNT(never_quantized); i++)
        if (wb_glob_match(wb_cstr(never_quantized[i]), name))
            return true;
    return false;
}

bool wb_role_is_convolution(wb_str name) {
    wb_str role = wb_role_of(name).name;
    return wb_str_starts_with(role, "ssm_conv1d") || wb_str_is(role, "shortconv.conv");
}
