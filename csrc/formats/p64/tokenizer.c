#include "formats/p64/tokenizer.h"

#include <stdio.h>

#include "base/text.h"
#include "model/value.h"

#define MAGIC "Q42T"

enum { MAX_TOKENS = 1000000, MAX_MERGES = 5000000, TRAILER_SIZE = 36, PLACEHOLDER_TOKENS = 256 };
enum { DEFAULT_BOS = 1, DEFAULT_EOS = 2 };

typedef enum key_id { PRE, TOKENS, MERGES, MERGE_PAIRS, BOS, EOS, ADD_BOS, STOPS, KEYS } key_id;

/* GGUF has no key for a set of stop tokens, nor a way to write a merge whose left side holds a
 * space: those merges are listed as left, right, left, right. */
static const char *const keys[KEYS] = {
    [PRE] = "tokenizer.ggml.pre",
    [TOKENS] = "tokenizer.ggml.tokens",
    [MERGES] = "tokenizer.ggml.merges",
    [MERGE_PAIRS] = "p64.merge_pairs",
    [BOS] = "tokenizer.ggml.bos_token_id",
    [EOS] = "tokenizer.ggml.eos_token_id",
    [ADD_BOS] = "tokenizer.ggml.add_bos_token",
    [STOPS] = "p64.stop_token_ids",
};

/* Each byte: as itself where it prints, and otherwise as <0xNN>. */
static wb_str placeholder_token(unsigned byte, char text[8]) {
    if (byte >= 0x20 && byte < 0x7F)
        snprintf(text, 8, "%c", (int)byte);
    else
        snprintf(text, 8, "<0x%02X>", byte & 0xFF);
    return wb_cstr(text);
}

/* ---- From a file to metadata ---- */

static bool is_placeholder(const wb_p64_tokenizer *tokenizer) {
    if (tokenizer->version != 2 || tokenizer->token_count != PLACEHOLDER_TOKENS ||
        tokenizer->merge_count || tokenizer->pre.size || tokenizer->bos != DEFAULT_BOS ||
        tokenizer->eos != DEFAULT_EOS || !tokenizer->add_bos)
        return false;
    wb_cursor tokens = wb_cursor_over(tokenizer->tokens);
    char text[8];
    for (unsigned byte = 0; byte < PLACEHOLDER_TOKENS; byte++)
        if (!wb_str_equal(wb_cursor_prefixed(&tokens, 4), placeholder_token(byte, text)))
            return false;
    return true;
}

static wb_status check_count(uint64_t count, unsigned limit, const char *what, wb_status refusal,
                             wb_error *err) {
    if (count <= limit)
        return WB_OK;
    return wb_fail(err, refusal, "the tokenizer has %llu %s, and P64 allows %u",
                   (unsigned long long)count, what, limit);
}

static wb_str take_strings(wb_cursor *cursor, uint32_t count) {
    size_t start = cursor->at;
    for (; count && !cursor->overrun; count--)
        wb_cursor_prefixed(cursor, 4);
    return (wb_str){cursor->data + start, cursor->at - start};
}

static void take_stops(wb_cursor *cursor, wb_p64_stops *stops) {
    stops->count = (uint32_t)wb_min(wb_cursor_u8(cursor), WB_P64_MAX_STOPS);
    wb_cursor_take(cursor, 3);
    for (int i = 0; i < WB_P64_MAX_STOPS; i++)
        stops->ids[i] = wb_cursor_u32(cursor);
}

wb_status wb_p64_read_tokenizer(wb_str section, wb_p64_tokenizer *out, wb_error *err) {
    *out = (wb_p64_tokenizer){0};
    if (wb_p64_all_zero(section))
        return WB_OK;
    wb_cursor cursor = wb_cursor_over(section);
    if (!wb_str_is(wb_cursor_take(&cursor, strlen(MAGIC)), MAGIC))
        return wb_fail(err, WB_ERR_FORMAT, "the tokenizer section does not start with " MAGIC);
    out->version = wb_cursor_u16(&cursor);
    out->flags = wb_cursor_u16(&cursor);
    out->bos = wb_cursor_u32(&cursor);
    out->eos = wb_cursor_u32(&cursor);
    out->add_bos = wb_cursor_u8(&cursor) != 0;
    out->padding = wb_cursor_take(&cursor, 3);
    out->pre = wb_cursor_prefixed(&cursor, 4);
    out->token_count = wb_cursor_u32(&cursor);
    WB_TRY(check_count(out->token_count, MAX_TOKENS, "tokens", WB_ERR_FORMAT, err));
    out->tokens = take_strings(&cursor, out->token_count);
    out->merge_count = wb_cursor_u32(&cursor);
    WB_TRY(check_count(out->merge_count, MAX_MERGES, "merges", WB_ERR_FORMAT, err));
    out->merges = take_strings(&cursor, 2 * out->merge_count);
    if (cursor.overrun)
        return wb_fail(err, WB_ERR_FORMAT,
                       "the tokenizer runs past the end of its %zu-byte section", section.size);
    if (out->version >= 2 && wb_cursor_left(&cursor) >= TRAILER_SIZE)
        take_stops(&cursor, &out->stops);
    out->bytes = (wb_str){section.data, cursor.at};
    out->is_placeholder = is_placeholder(out);
    return WB_OK;
}

static bool strings_are_utf8(wb_str strings) {
    for (wb_cursor cursor = wb_cursor_over(strings); wb_cursor_left(&cursor);)
        if (!wb_utf8_valid(wb_cursor_prefixed(&cursor, 4)))
            return false;
    return true;
}

bool wb_p64_tokenizer_is_utf8(const wb_p64_tokenizer *tokenizer) {
    return wb_utf8_valid(tokenizer->pre) && strings_are_utf8(tokenizer->tokens) &&
           strings_are_utf8(tokenizer->merges);
}

static wb_status expose(wb_model *model, key_id key, wb_value value, wb_error *err) {
    return wb_model_link(model, WB_METADATA, wb_cstr(keys[key]), value, err);
}

static char *append(char *at, wb_str text) {
    memcpy(at, text.data, text.size);
    return at + text.size;
}

/* Repacks `count` items with the longer lengths of a metadata array. A merge is two strings, which
 * a space joins. */
static wb_status expose_strings(wb_model *model, key_id key, wb_str strings, uint32_t count,
                                wb_error *err) {
    char *packed = wb_arena_alloc(&model->arena, strings.size + (size_t)count * (8 + 1), 1);
    if (!packed)
        return wb_fail_memory(err);
    wb_cursor cursor = wb_cursor_over(strings);
    char *at = packed;
    for (uint32_t i = 0; i < count; i++) {
        char *text = at + 8;
        at = append(text, wb_cursor_prefixed(&cursor, 4));
        if (key == MERGES) {
            *at++ = ' ';
            at = append(at, wb_cursor_prefixed(&cursor, 4));
        }
        wb_store_u64(text - 8, (uint64_t)(at - text));
    }
    wb_str items = {packed, (size_t)(at - packed)};
    return expose(model, key, wb_value_from_array(WB_TYPE_STRING, count, items), err);
}

static wb_status expose_merges(wb_model *model, const wb_p64_tokenizer *tokenizer, wb_error *err) {
    for (wb_cursor cursor = wb_cursor_over(tokenizer->merges); wb_cursor_left(&cursor);) {
        wb_str left = wb_cursor_prefixed(&cursor, 4);
        if (memchr(left.data, ' ', left.size))
            return expose_strings(model, MERGE_PAIRS, tokenizer->merges, 2 * tokenizer->merge_count,
                                  err);
        wb_cursor_prefixed(&cursor, 4);
    }
    return expose_strings(model, MERGES, tokenizer->merges, tokenizer->merge_count, err);
}

wb_status wb_p64_expose_tokenizer(wb_model *model, const wb_p64_tokenizer *tokenizer,
                                  wb_error *err) {
    if (tokenizer->token_count == 0 || tokenizer->is_placeholder)
        return WB_OK;
    if (tokenizer->pre.size)
        WB_TRY(expose(model, PRE, wb_value_from_text(WB_TYPE_STRING, tokenizer->pre), err));
    WB_TRY(expose_strings(model, TOKENS, tokenizer->tokens, tokenizer->token_count, err));
    if (tokenizer->merge_count)
        WB_TRY(expose_merges(model, tokenizer, err));
    WB_TRY(expose(model, BOS, wb_value_from_int(WB_TYPE_U32, tokenizer->bos), err));
    WB_TRY(expose(model, EOS, wb_value_from_int(WB_TYPE_U32, tokenizer->eos), err));
    WB_TRY(expose(model, ADD_BOS, wb_value_from_int(WB_TYPE_BOOL, tokenizer->add_bos), err));
    const wb_p64_stops *stops = &tokenizer->stops;
    if (stops->count == 0 || (stops->count == 1 && stops->ids[0] == tokenizer->eos))
        return WB_OK;
    wb_str ids = {(const char *)stops->ids, stops->count * sizeof *stops->ids};
    return expose(model, STOPS, wb_value_from_array(WB_TYPE_U32, stops->count, ids), err);
}

/* ---- From metadata to a file ---- */

static bool is_id(const wb_value *value, uint32_t *id) {
    wb_value cast;
    if (!wb_type_is_integer(value->type) || !wb_value_cast(value, WB_TYPE_U32, &cast))
        return false;
    *id = (uint32_t)cast.bits;
    return true;
}

static bool is_stop_set(wb_value array) {
    uint32_t id;
    if (array.type != WB_TYPE_ARRAY || array.count > WB_P64_MAX_STOPS)
        return false;
    for (wb_value item; wb_value_next(&array, &item);)
        if (!is_id(&item, &id))
            return false;
    return true;
}

static bool suits(key_id key, const wb_value *value) {
    uint32_t id;
    switch (key) {
    case PRE:
        return value->type == WB_TYPE_STRING;
    case BOS:
    case EOS:
        return is_id(value, &id);
    case ADD_BOS:
        return value->type == WB_TYPE_BOOL;
    case STOPS:
        return is_stop_set(*value);
    default:
        return value->type == WB_TYPE_ARRAY && value->item_type == WB_TYPE_STRING &&
               (key != MERGE_PAIRS || value->count % 2 == 0) && (key != TOKENS || value->count);
    }
}

static const wb_value *suitable(const wb_model *model, key_id key) {
    const wb_value *value = wb_model_lookup(model, WB_METADATA, wb_cstr(keys[key]));
    return value && suits(key, value) ? value : NULL;
}

/* The value that the section takes from a key, or NULL. Without tokens it takes none. */
static const wb_value *taken(const wb_model *model, key_id key) {
    if (!suitable(model, TOKENS) || (key == MERGE_PAIRS && suitable(model, MERGES)))
        return NULL;
    return suitable(model, key);
}

bool wb_p64_tokenizer_holds(const wb_model *model, int revision, wb_str key) {
    for (key_id id = 0; id < KEYS; id++)
        if (wb_str_is(key, keys[id]))
            return taken(model, id) && (id != STOPS || revision == 2);
    return false;
}

static uint32_t setting(const wb_model *model, key_id key, uint32_t fallback, wb_report *report) {
    const wb_value *value = taken(model, key);
    if (value)
        return (uint32_t)value->bits;
    if (taken(model, TOKENS))
        wb_report_add(report, WB_NOTE_INFO, "the model has no %s, which P64 requires: %u is stored",
                      keys[key], (unsigned)fallback);
    return fallback;
}

static void put_strings(wb_buffer *out, wb_value array) {
    for (wb_value item; wb_value_next(&array, &item);)
        wb_buffer_put_prefixed(out, item.data, 4);
}

static wb_status put_tokens(wb_buffer *out, const wb_value *tokens, int revision, wb_error *err) {
    if (tokens) {
        WB_TRY(check_count(tokens->count, MAX_TOKENS, "tokens", WB_ERR_UNSUPPORTED, err));
        wb_buffer_put_uint(out, tokens->count, 4);
        put_strings(out, *tokens);
        return WB_OK;
    }
    unsigned count = revision == 2 ? PLACEHOLDER_TOKENS : 0;
    char text[8];
    wb_buffer_put_uint(out, count, 4);
    for (unsigned byte = 0; byte < count; byte++)
        wb_buffer_put_prefixed(out, placeholder_token(byte, text), 4);
    return WB_OK;
}

/* Splits each merge at its first space, and returns how many had one. */
static uint64_t put_split_merges(wb_buffer *out, wb_value merges) {
    uint64_t count = 0;
    for (wb_value merge; wb_value_next(&merges, &merge);) {
        size_t space = wb_str_find(merge.data, " ");
        if (space == SIZE_MAX)
            continue;
        wb_buffer_put_prefixed(out, (wb_str){merge.data.data, space}, 4);
        wb_buffer_put_prefixed(out, wb_str_after(merge.data, space + 1), 4);
        count++;
    }
    return count;
}

static wb_status put_merges(wb_buffer *out, const wb_model *model, wb_report *report,
                            wb_error *err) {
    const wb_value *merges = taken(model, MERGES);
    const wb_value *pairs = taken(model, MERGE_PAIRS);
    size_t count_at = out->size;
    uint64_t count = 0;
    wb_buffer_put_uint(out, 0, 4);
    if (merges) {
        count = put_split_merges(out, *merges);
        if (count < merges->count)
            wb_report_add(report, WB_NOTE_LOSS,
                          "P64 stores merges as pairs, and %llu of %s have no space to split at",
                          (unsigned long long)(merges->count - count), keys[MERGES]);
    } else if (pairs) {
        count = pairs->count / 2;
        put_strings(out, *pairs);
    }
    WB_TRY(wb_buffer_check(out, err));
    wb_store_u32(out->data + count_at, (uint32_t)count);
    return check_count(count, MAX_MERGES, "merges", WB_ERR_UNSUPPORTED, err);
}

static bool has_stop(const wb_p64_stops *stops, uint32_t id) {
    for (uint32_t i = 0; i < stops->count; i++)
        if (stops->ids[i] == id)
            return true;
    return false;
}

static void add_stop(wb_p64_stops *stops, uint32_t id) {
    if (stops->count < WB_P64_MAX_STOPS && !has_stop(stops, id))
        stops->ids[stops->count++] = id;
}

static bool contains_caseless(wb_str text, const char *word) {
    size_t size = strlen(word);
    for (size_t at = 0; at + size <= text.size; at++)
        if (wb_str_is_caseless((wb_str){text.data + at, size}, word))
            return true;
    return false;
}

/* How readily upstream stops at a token; 0 if it does not. First come the well-known ones in
 * order, then look-alikes in angle brackets from the longest down, then the other look-alikes. */
static uint64_t stop_priority(wb_str token) {
    static const char *const known[] = {"<|eot_id|>",      "<|im_end|>", "<end_of_turn>", "<turn|>",
                                        "<|end_of_text|>", "</s>",       "<|end|>"};
    bool bracketed = wb_str_starts_with(token, "<") && wb_str_ends_with(token, ">");
    for (size_t i = 0; bracketed && i < WB_COUNT(known); i++)
        if (wb_str_is(token, known[i]))
            return UINT64_MAX - i;
    if (!wb_str_is_caseless(token, "</s>") && !contains_caseless(token, "im_end") &&
        !contains_caseless(token, "eot_id") && !contains_caseless(token, "end_of_turn"))
        return 0;
    return bracketed ? token.size : 1;
}

static void find_stops(wb_p64_stops *stops, const wb_value *vocabulary) {
    for (uint64_t ceiling = UINT64_MAX; stops->count < WB_P64_MAX_STOPS;) {
        wb_value tokens = *vocabulary;
        wb_value token;
        uint64_t best = 0;
        uint32_t best_id = 0;
        for (uint32_t id = 0; wb_value_next(&tokens, &token); id++) {
            uint64_t priority = stop_priority(token.data);
            /* Of a repeated well-known token, the last counts. */
            bool wins = priority > best || (priority == best && priority > UINT32_MAX);
            if (wins && priority <= ceiling && !has_stop(stops, id)) {
                best = priority;
                best_id = id;
            }
        }
        if (best == 0)
            return;
        add_stop(stops, best_id);
        ceiling = best - (best > UINT32_MAX);
    }
}

static void put_stops(wb_buffer *out, const wb_model *model, uint32_t eos) {
    wb_p64_stops stops = {1, {eos}};
    const wb_value *stated = taken(model, STOPS);
    const wb_value *tokens = taken(model, TOKENS);
    if (stated) {
        stops = (wb_p64_stops){0};
        for (wb_value ids = *stated, id; wb_value_next(&ids, &id);)
            add_stop(&stops, (uint32_t)id.bits);
    } else if (tokens) {
        find_stops(&stops, tokens);
    }
    wb_buffer_put_uint(out, stops.count, 4);
    wb_buffer_put(out, stops.ids, sizeof stops.ids);
}

wb_status wb_p64_put_tokenizer(wb_buffer *out, const wb_model *model, int revision, bool required,
                               wb_report *report, wb_error *err) {
    const wb_value *tokens = taken(model, TOKENS);
    const wb_value *pre = taken(model, PRE);
    if (!tokens && !required)
        return WB_OK;
    uint32_t bos = setting(model, BOS, DEFAULT_BOS, report);
    uint32_t eos = setting(model, EOS, DEFAULT_EOS, report);
    wb_buffer_put_str(out, wb_cstr(MAGIC));
    wb_buffer_put_uint(out, (uint64_t)revision, 2);
    wb_buffer_put_uint(out, 0, 2);
    wb_buffer_put_uint(out, bos, 4);
    wb_buffer_put_uint(out, eos, 4);
    wb_buffer_put_uint(out, setting(model, ADD_BOS, true, report) != 0, 4);
    wb_buffer_put_prefixed(out, pre ? pre->data : wb_cstr(""), 4);
    WB_TRY(put_tokens(out, tokens, revision, err));
    WB_TRY(put_merges(out, model, report, err));
    if (revision == 2)
        put_stops(out, model, eos);
    return wb_buffer_check(out, err);
}
