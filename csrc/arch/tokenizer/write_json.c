/* Writing tokenizer.json. It is mostly tokens, so it goes out as text and never becomes a tree. */
#include "arch/tokenizer/keys.h"

#include <math.h>

#include "base/base64.h"
#include "base/text.h"

#define MARK "\"" WB_SPACE_MARK "\""
#define REPLACE(from, to) \
    "{\"type\":\"Replace\",\"pattern\":{\"String\":" from "},\"content\":" to "}"

typedef struct writer {
    wb_reading *reading;
    wb_buffer *out;
    const wb_tokenizer_request *request;
    const wb_vocabulary *vocabulary;
    const wb_specials *specials;
    size_t count; /* of the tokens, short of the fillers at the end */
} writer;

static void put(const writer *w, const char *text) {
    wb_buffer_put(w->out, text, strlen(text));
}

static const char *truth(bool value) {
    return value ? "true" : "false";
}

/* printf would take most of the time. */
static void put_id(const writer *w, size_t id) {
    char digits[20], *end = digits + sizeof digits, *start = end;
    do {
        *--start = (char)('0' + id % 10);
        id /= 10;
    } while (id);
    wb_buffer_put(w->out, start, (size_t)(end - start));
}

static void put_token_or_null(const writer *w, size_t id) {
    if (id < w->count)
        wb_json_put_string(w->out, w->vocabulary->tokens[id].text);
    else
        put(w, "null");
}

static size_t first_of_type(const writer *w, wb_token_type type) {
    for (size_t id = 0; id < w->count; id++)
        if (w->vocabulary->tokens[id].type == type)
            return id;
    return WB_ABSENT;
}

/* ---- The model ------------------------------------------------------------------------------ */

static void put_ids(const writer *w) {
    put(w, ",\"vocab\":{");
    for (size_t id = 0; id < w->count; id++) {
        wb_json_put_key(w->out, w->vocabulary->tokens[id].text);
        put_id(w, id);
    }
    put(w, "}");
}

static void put_pair(void *user, wb_str left, wb_str right) {
    const writer *w = user;
    wb_json_put_comma(w->out);
    put(w, "[");
    wb_json_put_string(w->out, left);
    put(w, ",");
    wb_json_put_string(w->out, right);
    put(w, "]");
}

static void put_merges(writer *w) {
    const wb_value *merges = &w->vocabulary->merges;
    wb_cursor rest = wb_cursor_over(merges->data);
    put(w, ",\"merges\":[");
    if (w->vocabulary->kind == WB_SENTENCEPIECE)
        wb_derive_merges(w->reading, w->vocabulary, put_pair, w);
    for (size_t i = 0; i < merges->count; i++) {
        wb_str merge = wb_next_string(&rest);
        if (!wb_merge_gap(merge) || !wb_utf8_valid(merge))
            wb_reading_fail(w->reading, WB_ERR_FORMAT,
                            "the merge '%.*s' is not two tokens and a space", WB_SHOW(merge));
        wb_json_put_comma(w->out);
        wb_json_put_string(w->out, merge);
    }
    put(w, "]");
}

static const wb_pre_tokenizer *find_pre_tokenizer(const writer *w) {
    const char *given = w->request->pre_tokenizer;
    wb_str name = given ? wb_cstr(given) : w->vocabulary->pre;
    const wb_pre_tokenizer *row = name.size
                                      ? wb_pre_tokenizer_named(name)
                                      : wb_pre_tokenizer_of_patterns(w->reading, w->request->from);
    const char *names = row ? "" : wb_pre_tokenizer_names(w->reading);
    if (!row && wb_reading_ok(w->reading))
        w->reading->status =
            wb_fail_hint(w->reading->err, WB_ERR_UNSUPPORTED, WB_HINT("pre_tokenizer", NULL),
                         "the pre-tokenizer is %s%.*s%s: if it is one of %s, say which with",
                         name.size ? "'" : "not named", WB_SHOW(name), name.size ? "'" : "", names);
    return row;
}

static void put_byte_level(writer *w) {
    const wb_pre_tokenizer *row = find_pre_tokenizer(w);
    if (!row)
        return;
    put(w, row->composes ? "\"normalizer\":{\"type\":\"NFC\"}" : "\"normalizer\":null");
    put(w, ",\"pre_tokenizer\":");
    wb_put_pre_tokenizer(w->out, row);
    put(w,
        ",\"decoder\":{\"type\":\"ByteLevel\",\"add_prefix_space\":false,\"trim_offsets\":true}");
    wb_buffer_printf(w->out, ",\"model\":{\"type\":\"BPE\",\"ignore_merges\":%s",
                     truth(row->takes_whole));
    put_ids(w);
    put_merges(w);
}

static void put_character_bpe(writer *w) {
    bool adds_space = w->vocabulary->kind == WB_SENTENCEPIECE && w->vocabulary->adds_space;
    put(w, "\"normalizer\":{\"type\":\"Sequence\",\"normalizers\":[");
    put(w, adds_space ? "{\"type\":\"Prepend\",\"prepend\":" MARK "}," : "");
    put(w, REPLACE("\" \"", MARK) "]},\"pre_tokenizer\":null");
    put(w, ",\"decoder\":{\"type\":\"Sequence\",\"decoders\":[" REPLACE(MARK, "\" \""));
    put(w, ",{\"type\":\"ByteFallback\"},{\"type\":\"Fuse\"}");
    put(w, adds_space ? ",{\"type\":\"Strip\",\"content\":\" \",\"start\":1,\"stop\":0}" : "");
    put(w,
        "]},\"model\":{\"type\":\"BPE\",\"fuse_unk\":true,\"byte_fallback\":true,\"unk_token\":");
    put_token_or_null(w, first_of_type(w, WB_TOKEN_UNKNOWN));
    put_ids(w);
    put_merges(w);
}

static void put_wordpiece(writer *w) {
    if (w->specials->ids[WB_UNK] >= w->count)
        wb_reading_fail(w->reading, WB_ERR_FORMAT, "it has no unknown token");
    wb_buffer_printf(w->out,
                     "\"normalizer\":{\"type\":\"BertNormalizer\",\"clean_text\":true,"
                     "\"handle_chinese_chars\":true,\"strip_accents\":%s,\"lowercase\":%s}",
                     truth(w->vocabulary->strips_accents), truth(w->vocabulary->lowercases));
    put(w, ",\"pre_tokenizer\":{\"type\":\"BertPreTokenizer\"}");
    put(w, ",\"decoder\":{\"type\":\"WordPiece\",\"prefix\":\"##\",\"cleanup\":true}");
    put(w, ",\"model\":{\"type\":\"WordPiece\",\"continuing_subword_prefix\":\"##\"");
    put(w, ",\"max_input_chars_per_word\":100,\"unk_token\":");
    put_token_or_null(w, w->specials->ids[WB_UNK]);
    put_ids(w);
}

static void put_scores(const writer *w) {
    put(w, ",\"vocab\":[");
    for (size_t id = 0; id < w->count; id++) {
        const wb_token *token = &w->vocabulary->tokens[id];
        if (!isfinite(token->score))
            wb_reading_fail(w->reading, WB_ERR_FORMAT, "the score of the token %zu is not finite",
                            id);
        put(w, id ? ",[" : "[");
        wb_json_put_string(w->out, token->text);
        put(w, ",");
        wb_json_put_double(w->out, token->score);
        put(w, "]");
    }
    put(w, "]");
}

static void put_unigram(writer *w) {
    const wb_vocabulary *vocabulary = w->vocabulary;
    size_t unknown = first_of_type(w, WB_TOKEN_UNKNOWN);
    const char *metaspace =
        vocabulary->adds_space || vocabulary->collapses_spaces
            ? "{\"type\":\"Metaspace\",\"replacement\":" MARK ",\"prepend_scheme\":\"always\"}"
            : "{\"type\":\"Metaspace\",\"replacement\":" MARK ",\"prepend_scheme\":\"never\"}";
    if (vocabulary->charsmap.size) {
        put(w, "\"normalizer\":{\"type\":\"Precompiled\",\"precompiled_charsmap\":\"");
        wb_base64_encode(w->out, vocabulary->charsmap);
        put(w, "\"},");
    }
    wb_buffer_printf(w->out, "\"pre_tokenizer\":{\"type\":\"Sequence\",\"pretokenizers\":[%s%s]}",
                     vocabulary->collapses_spaces ? "{\"type\":\"WhitespaceSplit\"}," : "",
                     metaspace);
    wb_buffer_printf(w->out, ",\"decoder\":%s,\"model\":{\"type\":\"Unigram\"", metaspace);
    if (unknown == WB_ABSENT)
        unknown = w->specials->ids[WB_UNK];
    if (unknown < w->count)
        wb_buffer_printf(w->out, ",\"unk_id\":%zu", unknown);
    put_scores(w);
}

/* Each writes the stages, and leaves the model's object open. */
static void (*const put_stages[WB_VOCABULARY_KINDS])(writer *) = {
    [WB_BYTE_LEVEL] = put_byte_level,
    [WB_SENTENCEPIECE] = put_character_bpe,
    [WB_CHARACTER_BPE] = put_character_bpe,
    [WB_WORDPIECE] = put_wordpiece,
    [WB_UNIGRAM] = put_unigram,
};

/* ---- Special tokens ------------------------------------------------------------------------- */

static bool is_visible_special(const writer *w, wb_str text) {
    const wb_json *visible = wb_json_get(w->request->options, "visible");
    for (const wb_json *item = visible ? visible->first : NULL; item; item = item->next)
        if (wb_str_equal(item->text, text))
            return true;
    return false;
}

static void put_added_tokens(const writer *w) {
    bool is_phi3 = wb_has_phi3_name(w->request->from);
    put(w, "\"added_tokens\":[");
    for (size_t id = 0; id < w->count; id++) {
        const wb_token *token = &w->vocabulary->tokens[id];
        bool is_special = token->type == WB_TOKEN_UNKNOWN || token->type == WB_TOKEN_CONTROL;
        if (!is_special && token->type != WB_TOKEN_USER_DEFINED)
            continue;
        wb_json_put_comma(w->out);
        wb_buffer_printf(w->out, "{\"id\":%zu,\"content\":", id);
        wb_json_put_string(w->out, token->text);
        wb_buffer_printf(w->out,
                         ",\"single_word\":false,\"lstrip\":false,\"rstrip\":%s,"
                         "\"normalized\":false,\"special\":%s}",
                         truth(is_phi3 && wb_phi3_strips_after(token->text)),
                         truth(is_special || is_visible_special(w, token->text)));
    }
    put(w, "]");
}

static void add_part(wb_arena *arena, wb_json *parts, const char *kind, wb_str name, int text) {
    wb_json *part = wb_json_new(arena, WB_JSON_OBJECT), *inner = wb_json_new(arena, WB_JSON_OBJECT);
    wb_json_set(arena, inner, "id", wb_json_string(arena, name));
    wb_json_set(arena, inner, "type_id", wb_json_integer(arena, text));
    wb_json_set(arena, part, kind, inner);
    wb_json_append(arena, parts, part);
}

typedef struct framer {
    wb_arena *arena;
    const wb_vocabulary *vocabulary;
    const wb_specials *specials;
    wb_json *described; /* the tokens that the parts name */
} framer;

static void add_special(const framer *f, wb_json *parts, wb_special special, int text) {
    wb_arena *arena = f->arena;
    size_t id = f->specials->ids[special];
    wb_str token = f->vocabulary->tokens[id].text;
    add_part(arena, parts, "SpecialToken", token, text);
    if (wb_json_find(f->described, token))
        return;
    wb_json *entry = wb_json_new(arena, WB_JSON_OBJECT);
    wb_json *ids = wb_json_new(arena, WB_JSON_ARRAY), *tokens = wb_json_new(arena, WB_JSON_ARRAY);
    wb_json_append(arena, ids, wb_json_integer(arena, (int64_t)id));
    wb_json_append(arena, tokens, wb_json_string(arena, token));
    wb_json_set(arena, entry, "id", wb_json_string(arena, token));
    wb_json_set(arena, entry, "ids", ids);
    wb_json_set(arena, entry, "tokens", tokens);
    wb_json_add(arena, f->described, token, entry);
}

/* An encoder starts only the first text of a pair with its token. */
static void add_text(const framer *f, wb_json *parts, int text) {
    bool is_encoder = f->vocabulary->kind == WB_WORDPIECE || f->specials->adds_sep;
    int type = f->specials->adds_sep && f->vocabulary->kind != WB_WORDPIECE ? 0 : text;
    if (text && f->specials->adds_sep)
        add_special(f, parts, WB_SEP, type);
    if (f->specials->adds_bos && (!text || !is_encoder))
        add_special(f, parts, WB_BOS, type);
    add_part(f->arena, parts, "Sequence", wb_cstr(text ? "B" : "A"), type);
    if (f->specials->adds_eos)
        add_special(f, parts, WB_EOS, type);
}

const wb_json *wb_post_processor(wb_reading *reading, const wb_vocabulary *vocabulary,
                                 const wb_specials *specials) {
    wb_arena *arena = &reading->arena;
    framer f = {arena, vocabulary, specials, wb_json_new(arena, WB_JSON_OBJECT)};
    wb_json *processor = wb_json_new(arena, WB_JSON_OBJECT);
    wb_json *single = wb_json_new(arena, WB_JSON_ARRAY), *pair = wb_json_new(arena, WB_JSON_ARRAY);
    add_text(&f, single, 0);
    add_text(&f, pair, 0);
    add_text(&f, pair, 1);
    wb_json_set(arena, processor, "type", wb_json_string(arena, wb_cstr("TemplateProcessing")));
    wb_json_set(arena, processor, "single", single);
    wb_json_set(arena, processor, "pair", pair);
    wb_json_set(arena, processor, "special_tokens", f.described);
    return processor;
}

void wb_put_tokenizer_json(wb_reading *reading, wb_buffer *out, const wb_tokenizer_request *request,
                           const wb_vocabulary *vocabulary, const wb_specials *specials) {
    writer w = {reading, out, request, vocabulary, specials, vocabulary->count};
    while (w.count && wb_is_filler(&vocabulary->tokens[w.count - 1], w.count - 1))
        w.count--;
    put(&w, "{\"version\":\"1.0\",");
    put_added_tokens(&w);
    put(&w, ",\"post_processor\":");
    wb_json_dump(out, wb_post_processor(reading, vocabulary, specials), WB_JSON_TIGHT);
    put(&w, ",");
    put_stages[vocabulary->kind](&w);
    put(&w, "}}\n");
    reading->arena.failed |= out->failed;
}
