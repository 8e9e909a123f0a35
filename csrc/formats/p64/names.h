/* Tensor names: their hashes, the roles that they imply, and the way back from a hash. */
#ifndef WB_FORMATS_P64_NAMES_H
#define WB_FORMATS_P64_NAMES_H

#include "formats/p64/layout.h"
#include "formats/sink.h"

typedef enum wb_p64_role {
    WB_P64_ATTN_K,
    WB_P64_ATTN_V,
    WB_P64_ATTN_Q,
    WB_P64_ATTN_OUTPUT,
    WB_P64_FFN_GATE,
    WB_P64_FFN_UP,
    WB_P64_FFN_DOWN,
    WB_P64_ATTN_NORM,
    WB_P64_FFN_NORM,
    WB_P64_TOKEN_EMBD,
    WB_P64_OUTPUT,
    WB_P64_OUTPUT_NORM,
    /* The specification has none of these, but for the last. */
    WB_P64_ATTN_SUB_NORM,
    WB_P64_FFN_SUB_NORM,
    WB_P64_ROUTER = 0x20,
    WB_P64_EXPERTS_GATE,
    WB_P64_EXPERTS_UP,
    WB_P64_EXPERTS_DOWN,
    WB_P64_SHARED_GATE,
    WB_P64_SHARED_UP,
    WB_P64_SHARED_DOWN,
    WB_P64_CONV2D = 0x80,
    WB_P64_BATCH_NORM,
    WB_P64_FULLY_CONNECTED,
    WB_P64_NO_ROLE = 0xFFFE
} wb_p64_role;

/* A role and, unless that is global or WB_P64_NO_ROLE, a layer below WB_P64_MAX_LAYERS. */
typedef struct wb_p64_place {
    uint16_t role;
    uint32_t layer;
} wb_p64_place;

static inline bool wb_p64_role_is_specified(uint16_t role) {
    return role <= WB_P64_OUTPUT_NORM;
}

static inline bool wb_p64_role_is_global(uint16_t role) {
    return role >= WB_P64_TOKEN_EMBD && role <= WB_P64_OUTPUT_NORM;
}

static inline bool wb_p64_role_has_layer(uint16_t role) {
    return role != WB_P64_NO_ROLE && !wb_p64_role_is_global(role);
}

/* GGUF's word for the role, such as "attn_q"; NULL if it has none. */
const char *wb_p64_role_name(uint16_t role);
/* By GGUF's exact names. */
wb_p64_place wb_p64_place_of_gguf_name(wb_str name);
/* By the role that the core finds in a GGUF or Hugging Face name. */
wb_p64_place wb_p64_place_of_any_name(wb_str name, wb_role_finder *find_role);
/* Negative, zero or positive, as in the layer-major order. */
int wb_p64_compare_layer_major(const wb_p64_entry *a, const wb_p64_entry *b);

#define WB_P64_HASH_START UINT64_C(0xCBF29CE484222325)
#define WB_P64_RAW_HASH_MASK UINT64_C(0x0FFFFFFFFFFFFFFF)

/* FNV-1a, continued from `hash`. */
static inline uint64_t wb_p64_hash_more(uint64_t hash, wb_str text) {
    for (size_t i = 0; i < text.size; i++)
        hash = (hash ^ (uint8_t)text.data[i]) * UINT64_C(0x100000001B3);
    return hash;
}

static inline uint64_t wb_p64_hash(wb_str name) {
    return wb_p64_hash_more(WB_P64_HASH_START, name);
}

/* For an index of hashes, which borrows the eight bytes. */
static inline wb_str wb_p64_hash_key(const uint64_t *hash) {
    return (wb_str){(const char *)hash, sizeof *hash};
}

/* In either profile's convention. */
static inline bool wb_p64_is_hash_of(uint64_t hash, wb_str name) {
    uint64_t full = wb_p64_hash(name);
    return hash == full || hash == (full & WB_P64_RAW_HASH_MASK);
}

/* The GGUF profile's hash for a name: "tensor.<hash>" stands for the name that had that hash. */
uint64_t wb_p64_source_hash(wb_str name);

/* Sets each entry's `name`: the usual GGUF name that has its hash, where the stored one does not
 * and no other entry has that name; otherwise the stored one. New text goes in the arena. */
WB_CHECKED wb_status wb_p64_recover_names(wb_p64_entry *entries, size_t count, uint32_t layers,
                                          wb_arena *arena, wb_error *err);

#endif
