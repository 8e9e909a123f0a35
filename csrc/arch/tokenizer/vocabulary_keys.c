/* A vocabulary as GGUF's keys, and back. */
#include "arch/tokenizer/keys.h"

#include "base/text.h"

#define MERGES_KEY WB_GGML "merges"
#define TYPES_KEY WB_GGML "token_type"
#define SCORES_KEY WB_GGML "scores"
#define ADDS_SPACE_KEY WB_GGML "add_space_prefix"
#define COLLAPSES_KEY WB_GGML "remove_extra_whitespaces"
#define CHARSMAP_KEY WB_GGML "precompiled_charsmap"
#define LOWERCASES_KEY WB_GGML "normalizer.lowercase"
#define STRIPS_ACCENTS_KEY WB_GGML "normalizer.strip_accents"

bool wb_is_vocabulary_key(wb_str name) {
    static const char *const keys[] = {
        WB_KIND_KEY,    MERGES_KEY,    WB_TOKENS_KEY, TYPES_KEY,      SCORES_KEY,
        ADDS_SPACE_KEY, COLLAPSES_KEY, CHARSMAP_KEY,  LOWERCASES_KEY, STRIPS_ACCENTS_KEY};
    for (size_t i = 0; i < WB_COUNT(keys); i++)
        if (wb_str_is(name, keys[i]))
            return true;
    return false;
}

/* ---- To keys -------------------------------------------------------------------------------- */

/* Gives the array's bytes to fill, in the model's own memory. NULL after a failure. */
static char *add_array(wb_reading *reading, wb_model *keys, const char *key, wb_type item_type,
                       size_t count, size_t size) {
    char *items = wb_reading_ok(reading) ? wb_arena_alloc(&keys->arena, size, 1) : NULL;
    reading->arena.failed |= keys->arena.failed;
    wb_value array = wb_value_from_array(item_type, count, (wb_str){items, size});
    if (items)
        reading->status = wb_model_link(keys, WB_METADATA, wb_cstr(key), array, reading->err);
    return items;
}

static void copy_array(wb_reading *reading, wb_model *keys, const char *key, wb_value array) {
    char *items = add_array(reading, keys, key, array.item_type, array.count, array.data.size);
    if (items)
        memcpy(items, array.data.data, array.data.size);
}

static void put_tokens(wb_reading *reading, const wb_vocabulary *vocabulary, wb_model *keys) {
    const wb_token *tokens = vocabulary->tokens;
    size_t count = vocabulary->count, size = count * sizeof(uint64_t);
    for (size_t id = 0; id < count; id++)
        size += tokens[id].text.size;
    char *texts = add_array(reading, keys, WB_TOKENS_KEY, WB_TYPE_STRING, count, size);
    for (size_t id = 0; texts && id < count; id++) {
        wb_store_u64(texts, tokens[id].text.size);
        memcpy(texts + sizeof(uint64_t), tokens[id].text.data, tokens[id].text.size);
        texts += sizeof(uint64_t) + tokens[id].text.size;
    }
    char *types = add_array(reading, keys, TYPES_KEY, WB_TYPE_I32, count, 4 * count);
    for (size_t id = 0; types && id < count; id++)
        wb_store_u32(types + 4 * id, tokens[id].type);
    if (!wb_vocabulary_kinds[vocabulary->kind].has_scores)
        return;
    char *scores = add_array(reading, keys, SCORES_KEY, WB_TYPE_F32, count, 4 * count);
    for (size_t id = 0; scores && id < count; id++)
        wb_store_f32(scores + 4 * id, tokens[id].score);
}

void wb_vocabulary_to_keys(wb_reading *reading, const wb_vocabulary *vocabulary, wb_model *keys) {
    const wb_kind_info *kind = &wb_vocabulary_kinds[vocabulary->kind];
    wb_str pre = vocabulary->kind == WB_BYTE_LEVEL ? vocabulary->pre : wb_cstr("default");
    wb_str charsmap = vocabulary->charsmap;
    wb_put_key(reading, keys, WB_KIND_KEY, wb_value_from_text(WB_TYPE_STRING, wb_cstr(kind->name)));
    if (pre.size && vocabulary->kind != WB_CHARACTER_BPE)
        wb_put_key(reading, keys, WB_PRE_KEY, wb_value_from_text(WB_TYPE_STRING, pre));
    if (kind->has_merges)
        copy_array(reading, keys, MERGES_KEY, vocabulary->merges);
    if (kind->marks_spaces)
        wb_put_flag(reading, keys, ADDS_SPACE_KEY, vocabulary->adds_space);
    if (vocabulary->kind == WB_UNIGRAM)
        wb_put_flag(reading, keys, COLLAPSES_KEY, vocabulary->collapses_spaces);
    if (vocabulary->kind == WB_UNIGRAM && charsmap.size)
        copy_array(reading, keys, CHARSMAP_KEY,
                   wb_value_from_array(WB_TYPE_U8, charsmap.size, charsmap));
    if (vocabulary->kind == WB_WORDPIECE) {
        wb_put_flag(reading, keys, LOWERCASES_KEY, vocabulary->lowercases);
        wb_put_flag(reading, keys, STRIPS_ACCENTS_KEY, vocabulary->strips_accents);
    }
    put_tokens(reading, vocabulary, keys);
}

/* ---- From keys ------------------------------------------------------------------------------ */

static void refuse_key(wb_fields keys, const char *key, const char *wanted) {
    wb_reading_fail(keys.reading, WB_ERR_FORMAT, "%s: '%s' must be %s", keys.where, key, wanted);
}

static wb_value strings(wb_fields keys, const char *key) {
    const wb_value *value = wb_key(keys.metadata, key);
    if (value && value->type == WB_TYPE_ARRAY &&
        (value->item_type == WB_TYPE_STRING || !value->count))
        return *value;
    refuse_key(keys, key, "a list of strings");
    return wb_value_from_array(WB_TYPE_STRING, 0, wb_cstr(""));
}

static double next_number(wb_fields keys, const char *key, wb_value *array) {
    wb_value item;
    double number = 0;
    if (!wb_value_next(array, &item) || !wb_value_to_float(&item, &number))
        refuse_key(keys, key, "a list of numbers, one for each token");
    return number;
}

static wb_value beside_tokens(wb_fields keys, const char *key, size_t count) {
    const wb_value *value = wb_key(keys.metadata, key);
    return value && value->count == count ? *value : (wb_value){0};
}

/* As in llama.cpp, a type that is none of the known ones is no special one. */
static void read_tokens(wb_fields keys, wb_vocabulary *vocabulary, wb_cursor texts) {
    bool has_types = wb_key(keys.metadata, TYPES_KEY) != NULL;
    wb_value types = beside_tokens(keys, TYPES_KEY, vocabulary->count);
    wb_value scores = beside_tokens(keys, SCORES_KEY, vocabulary->count);
    for (size_t id = 0; id < vocabulary->count && !keys.reading->status; id++) {
        wb_token *token = &vocabulary->tokens[id];
        double type = has_types ? next_number(keys, TYPES_KEY, &types) : WB_TOKEN_NORMAL;
        bool is_known = type >= WB_TOKEN_NORMAL && type <= WB_TOKEN_BYTE;
        token->text = wb_next_string(&texts);
        token->type = is_known ? (wb_token_type)type : WB_TOKEN_NORMAL;
        if (wb_vocabulary_kinds[vocabulary->kind].has_scores)
            token->score = (float)next_number(keys, SCORES_KEY, &scores);
        if (!wb_utf8_valid(token->text))
            wb_reading_fail(keys.reading, WB_ERR_UNSUPPORTED, "the token %zu is not UTF-8", id);
    }
}

/* llama.cpp's converter once left BERT's [unused0] and its like without the mark of a word. */
static void mark_word_insides(wb_reading *reading, wb_vocabulary *vocabulary) {
    size_t mark = strlen(WB_SPACE_MARK);
    wb_buffer scratch = {0};
    for (size_t id = 0; id < vocabulary->count; id++) {
        wb_str *text = &vocabulary->tokens[id].text;
        bool is_bracketed = wb_str_starts_with(*text, "[") && wb_str_ends_with(*text, "]");
        if (vocabulary->tokens[id].type != WB_TOKEN_NORMAL || is_bracketed)
            continue;
        if (text->size > mark && wb_str_starts_with(*text, WB_SPACE_MARK)) {
            *text = wb_str_after(*text, mark);
        } else {
            wb_buffer_put(&scratch, "##", 2);
            wb_buffer_put_str(&scratch, *text);
            *text = wb_reading_take(reading, &scratch);
        }
    }
    wb_buffer_free(&scratch);
}

static wb_vocabulary_kind read_kind(wb_fields keys) {
    wb_str name = wb_field_text(keys, WB_KIND_KEY, NULL);
    for (int kind = 0; kind < WB_VOCABULARY_KINDS; kind++)
        if (wb_str_is(name, wb_vocabulary_kinds[kind].name))
            return (wb_vocabulary_kind)kind;
    wb_reading_fail(keys.reading, WB_ERR_UNSUPPORTED,
                    "it is of the kind '%.*s', and not BPE, WordPiece or Unigram", WB_SHOW(name));
    return WB_BYTE_LEVEL;
}

/* HK's own converter widens bytes to 32 bits. */
static wb_str read_charsmap(wb_fields keys) {
    const wb_value *stored = wb_key(keys.metadata, CHARSMAP_KEY);
    wb_value rest = stored ? *stored : (wb_value){0}, item;
    wb_buffer bytes = {0};
    if (stored && (stored->type != WB_TYPE_ARRAY || !wb_type_is_integer(stored->item_type)))
        refuse_key(keys, CHARSMAP_KEY, "a list of bytes");
    while (wb_value_next(&rest, &item))
        wb_buffer_put_uint(&bytes, item.bits, 1);
    wb_str charsmap = wb_reading_take(keys.reading, &bytes);
    wb_buffer_free(&bytes);
    return charsmap;
}

bool wb_vocabulary_of_keys(wb_reading *reading, const wb_model *model, wb_vocabulary *out) {
    wb_fields keys = wb_fields_of_metadata(reading, model);
    wb_value texts = strings(keys, WB_TOKENS_KEY);
    out->kind = read_kind(keys);
    out->pre = wb_field_text(keys, WB_PRE_KEY, "");
    out->adds_space = wb_field_flag(keys, ADDS_SPACE_KEY, out->kind == WB_SENTENCEPIECE);
    out->collapses_spaces = wb_field_flag(keys, COLLAPSES_KEY, false);
    out->lowercases = wb_field_flag(keys, LOWERCASES_KEY, true);
    out->strips_accents = wb_field_flag(keys, STRIPS_ACCENTS_KEY, out->lowercases);
    out->charsmap = read_charsmap(keys);
    if (wb_vocabulary_kinds[out->kind].has_merges)
        out->merges = strings(keys, MERGES_KEY);
    if (!texts.count)
        wb_reading_fail(reading, WB_ERR_FORMAT, "it has no tokens");
    if (!wb_vocabulary_reserve(reading, out, texts.count))
        return false;
    read_tokens(keys, out, wb_cursor_over(texts.data));
    if (out->kind == WB_WORDPIECE && wb_reading_ok(reading))
        mark_word_insides(reading, out);
    if (!wb_vocabulary_index(reading, out))
        wb_reading_fail(reading, WB_ERR_UNSUPPORTED, "two tokens have the same text");
    return wb_reading_ok(reading);
}
