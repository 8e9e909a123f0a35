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

static uint16_t role_named(wb_str name) {
    for (int role = 0; role <= WB_P64_SHARED_DOWN; role++)
        if (role_names[role] && wb_str_is(name, role_names[role]))
            return (uint16_t)role;
    return WB_P64_NO_ROLE;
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
    place.role = role_named(name);
    bool assigned = place.role != WB_P64_ATTN_SUB_NORM && place.role != WB_P64_FFN_SUB_NORM;
    return assigned && layered == wb_p64_role_has_layer(place.role) ? place : nowhere;
}

static bool layer_after(wb_str name, const char *marker, uint32_t *layer) {
    size_t at = wb_str_find(name, marker);
    if (at == SIZE_MAX)
        return false;
    wb_str rest = wb_str_after(name, at + strlen(marker));
    return take_layer(&rest, layer);
}

/* Upstream counts only the layers that are called "blk" or "layers". */
wb_p64_place wb_p64_place_of_any_name(wb_str name, wb_role_finder *find_role) {
    if (!wb_str_ends_with(name, ".weight"))
        return nowhere;
    wb_p64_place place = {role_named(find_role(name)), 0};
    if (!wb_p64_role_has_layer(place.role) || layer_after(name, "blk.", &place.layer) ||
        layer_after(name, "layers.", &place.layer))
        return place;
    return nowhere;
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
