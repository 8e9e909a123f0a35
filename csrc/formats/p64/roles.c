#include "base/text.h"
#include "formats/p64/names.h"

static const char *const role_names[] = {
    [WB_P64_ATTN_K] = "attn_k",
    [WB_P64_ATTN_V] = "attn_v",
    [WB_P64_ATTN_Q] = "attn_q",
    [WB_P64_ATTN_OUTPUT] = "attn_output",
    [WB_P64_FFN_GATE] = "ffn_gate",
    [WB_P64_FFN_UP] = "ffn_up",
    [WB_P64_FFN_DOWN] = "ffn_down",
    [WB_P64_ATTN_NORM] = "attn_norm",
    [WB_P64_FFN_NORM] = "ffn_norm",
    [WB_P64_TOKEN_EMBD] = "token_embd",
    [WB_P64_OUTPUT] = "output",
    [WB_P64_OUTPUT_NORM] = "output_norm",
    [WB_P64_ATTN_SUB_NORM] = "attn_sub_norm",
    [WB_P64_FFN_SUB_NORM] = "ffn_sub_norm",
    [WB_P64_ROUTER] = "ffn_gate_inp",
    [WB_P64_EXPERTS_GATE] = "ffn_gate_exps",
    [WB_P64_EXPERTS_UP] = "ffn_up_exps",
    [WB_P64_EXPERTS_DOWN] = "ffn_down_exps",
    [WB_P64_SHARED_GATE] = "ffn_gate_shexp",
    [WB_P64_SHARED_UP] = "ffn_up_shexp",
    [WB_P64_SHARED_DOWN] = "ffn_down_shexp",
    [WB_P64_CONV2D] = "conv2d",
    [WB_P64_BATCH_NORM] = "batch_norm",
    [WB_P64_FULLY_CONNECTED] = "fully_connected",
};

static const wb_p64_place nowhere = {WB_P64_NO_ROLE, 0};

const char *wb_p64_role_name(uint16_t role) {
    return role < WB_COUNT(role_names) ? role_names[role] : NULL;
}

/* Takes a layer's number off the front of the text. */
static bool take_layer(wb_str *text, uint32_t *layer) {
    size_t digits = 0;
    for (*layer = 0; digits < text->size && text->data[digits] >= '0' && text->data[digits] <= '9';
         digits++) {
        *layer = *layer * 10 + (uint32_t)(text->data[digits] - '0');
        if (*layer >= WB_P64_MAX_LAYERS)
            return false;
    }
    *text = wb_str_after(*text, digits);
    return digits > 0;
}

static bool drop_weight(wb_str *name) {
    if (!wb_str_ends_with(*name, ".weight"))
        return false;
    name->size -= strlen(".weight");
    return true;
}

wb_p64_place wb_p64_place_of_gguf_name(wb_str name) {
    wb_p64_place place = {0};
    bool layered = wb_str_starts_with(name, "blk.");
    if (layered) {
        name = wb_str_after(name, strlen("blk."));
        bool zero_padded = wb_str_starts_with(name, "0") && !wb_str_starts_with(name, "0.");
        if (zero_padded || !take_layer(&name, &place.layer) || !wb_str_starts_with(name, "."))
            return nowhere;
        name = wb_str_after(name, 1);
    }
    if (!drop_weight(&name))
        return nowhere;
    for (; place.role <= WB_P64_SHARED_DOWN; place.role++) {
        bool assigned = wb_p64_role_is_specified(place.role) || place.role >= WB_P64_ROUTER;
        if (assigned && wb_str_is(name, role_names[place.role]))
            return layered == wb_p64_role_has_layer(place.role) ? place : nowhere;
    }
    return nowhere;
}

/* Whether `part` is one of the name's dot-separated parts. */
static bool has_part(wb_str name, const char *part) {
    size_t size = strlen(part);
    for (size_t start = 0, end = 0; end <= name.size; end++) {
        if (end < name.size && name.data[end] != '.')
            continue;
        if (end - start == size && memcmp(name.data + start, part, size) == 0)
            return true;
        start = end + 1;
    }
    return false;
}

static uint16_t global_role(wb_str name) {
    if (has_part(name, "output_norm") || wb_str_is(name, "model.norm"))
        return WB_P64_OUTPUT_NORM;
    if ((has_part(name, "token_embd") || has_part(name, "embed_tokens")) &&
        !has_part(name, "per_layer"))
        return WB_P64_TOKEN_EMBD;
    return has_part(name, "lm_head") || wb_str_is(name, "output") ? WB_P64_OUTPUT : WB_P64_NO_ROLE;
}

/* The first row wins whose GGUF word the name has, or else both of whose Hugging Face words. */
static uint16_t layer_role(wb_str name) {
    static const struct {
        uint16_t role;
        const char *part, *within;
    } rules[] = {
        {WB_P64_ATTN_Q, "q_proj", NULL},
        {WB_P64_ATTN_K, "k_proj", NULL},
        {WB_P64_ATTN_V, "v_proj", NULL},
        {WB_P64_ATTN_OUTPUT, "o_proj", NULL},
        {WB_P64_ROUTER, "gate_inp", NULL},
        {WB_P64_ROUTER, "gate", "mlp"},
        {WB_P64_SHARED_GATE, "gate_proj", "shared_expert"},
        {WB_P64_SHARED_UP, "up_proj", "shared_expert"},
        {WB_P64_SHARED_DOWN, "down_proj", "shared_expert"},
        {WB_P64_EXPERTS_GATE, "gate_proj", "experts"},
        {WB_P64_EXPERTS_UP, "up_proj", "experts"},
        {WB_P64_EXPERTS_DOWN, "down_proj", "experts"},
        {WB_P64_FFN_GATE, "gate_proj", NULL},
        {WB_P64_FFN_UP, "up_proj", NULL},
        {WB_P64_FFN_DOWN, "down_proj", NULL},
        {WB_P64_ATTN_SUB_NORM, "self_attn_layer_norm", NULL},
        {WB_P64_FFN_SUB_NORM, "mlp_layer_norm", NULL},
        {WB_P64_ATTN_NORM, "input_layernorm", NULL},
        {WB_P64_FFN_NORM, "post_attention_layernorm", NULL},
    };
    for (size_t i = 0; i < WB_COUNT(rules); i++)
        if (has_part(name, role_names[rules[i].role]) ||
            (has_part(name, rules[i].part) &&
             (!rules[i].within || has_part(name, rules[i].within))))
            return rules[i].role;
    return WB_P64_NO_ROLE;
}

static bool layer_after(wb_str name, const char *marker, uint32_t *layer) {
    size_t at = wb_str_find(name, marker);
    if (at == SIZE_MAX)
        return false;
    wb_str rest = wb_str_after(name, at + strlen(marker));
    return take_layer(&rest, layer);
}

wb_p64_place wb_p64_place_of_any_name(wb_str name) {
    if (!drop_weight(&name))
        return nowhere;
    wb_p64_place place = {global_role(name), 0};
    if (place.role == WB_P64_NO_ROLE &&
        (layer_after(name, "blk.", &place.layer) || layer_after(name, "layers.", &place.layer)))
        place.role = layer_role(name);
    return place;
}

/* A layer's own tensors come in the order that a forward pass uses them; later roles by number. */
static uint64_t layer_major_rank(const wb_p64_entry *entry) {
    static const uint8_t turn[] = {
        [WB_P64_ATTN_NORM] = 0, [WB_P64_ATTN_Q] = 1,      [WB_P64_ATTN_K] = 2,
        [WB_P64_ATTN_V] = 3,    [WB_P64_ATTN_OUTPUT] = 4, [WB_P64_FFN_NORM] = 5,
        [WB_P64_FFN_GATE] = 6,  [WB_P64_FFN_UP] = 7,      [WB_P64_FFN_DOWN] = 8};
    if (entry->role == WB_P64_NO_ROLE)
        return UINT64_MAX;
    return (uint64_t)entry->manifold << 16 |
           (entry->role < WB_COUNT(turn) ? turn[entry->role] : entry->role);
}

int wb_p64_compare_layer_major(const wb_p64_entry *a, const wb_p64_entry *b) {
    bool by_offset = a->role == WB_P64_NO_ROLE && b->role == WB_P64_NO_ROLE;
    uint64_t left = by_offset ? a->source_offset : layer_major_rank(a);
    uint64_t right = by_offset ? b->source_offset : layer_major_rank(b);
    return (left > right) - (left < right);
}
