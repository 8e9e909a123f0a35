/* tokenizer.json, whose stages are a normalizer, a pre-tokenizer and a model. */
#include "arch/tokenizer/reader.h"

#include "base/base64.h"
#include "base/text.h"
#include "model/report.h"

/* ---- Tokens and merges ---------------------------------------------------------------------- */

static bool is_pair(const wb_json *value, wb_json_type second) {
    return value->type == WB_JSON_ARRAY && value->count == 2 &&
           value->first->type == WB_JSON_STRING && value->last->type == second;
}

void wb_list_json_token(wb_tokenizer_reader *reader, const wb_json *entry) {
    uint64_t id;
    double score;
    if (wb_json_to_u64(entry, &id))
        wb_list_token(reader, id, (wb_token){entry->key, WB_NEVER_MERGED, .type = WB_TOKEN_NORMAL});
    else if (is_pair(entry, WB_JSON_NUMBER) && wb_json_to_double(entry->last, &score))
        wb_list_token(reader, wb_listed_count(reader),
                      (wb_token){entry->first->text, (float)score, .type = WB_TOKEN_NORMAL});
    else if (wb_reading_ok(reader->reading))
        wb_reading_fail(
            reader->reading, WB_ERR_FORMAT,
            "%s: the vocabulary's entry '%.*s' must be an integer from 0 up, or a token "
            "and its score, and is %s",
            reader->where, WB_SHOW(entry->key), wb_reading_show(reader->reading, entry));
}

static bool has_space(wb_str text) {
    return text.size && memchr(text.data, ' ', text.size);
}

void wb_list_merge(wb_tokenizer_reader *reader, const wb_json *merge) {
    if (merge->type == WB_JSON_STRING) {
        wb_buffer_put_prefixed(&reader->merges, merge->text, sizeof(uint64_t));
    } else if (!is_pair(merge, WB_JSON_STRING)) {
        wb_reading_fail(reader->reading, WB_ERR_FORMAT, "%s: each merge must be a pair of strings",
                        reader->where);
    } else if (has_space(merge->first->text) || has_space(merge->last->text)) {
        return; /* every space has become another character by then, so it never applies */
    } else {
        wb_put_merge(&reader->merges, merge->first->text, merge->last->text);
    }
    reader->vocabulary.merges.count++;
}

static void take(void *reader, size_t which, const wb_json *child) {
    if (which == 0)
        wb_list_json_token(reader, child);
    else
        wb_list_merge(reader, child);
}

void wb_load_tokenizer_json(wb_tokenizer_reader *reader) {
    wb_json_stream stream = {"model", {"vocab", "merges"}, take, reader};
    reader->json =
        wb_fields_of_stream(reader->reading, reader->request->from, "tokenizer.json", &stream);
}

/* ---- Stages --------------------------------------------------------------------------------- */

static void add_steps(wb_fields stage, const char *key, wb_json *steps) {
    if (!wb_str_is(wb_field_text(stage, "type", ""), "Sequence")) {
        if (stage.json && stage.json->count)
            wb_json_append(&stage.reading->arena, steps, stage.json);
        return;
    }
    WB_JSON_EACH(item, wb_field_list(stage, key, WB_JSON_OBJECT)) {
        wb_fields inner = stage;
        inner.json = item;
        add_steps(inner, key, steps);
    }
}

const wb_json *wb_stage_steps(wb_fields stage, const char *key) {
    static const wb_json none = {.type = WB_JSON_ARRAY};
    wb_json *steps = wb_json_new(&stage.reading->arena, WB_JSON_ARRAY);
    add_steps(stage, key, steps);
    return steps ? steps : &none;
}

static const wb_json *normalizers(const wb_tokenizer_reader *reader) {
    return wb_stage_steps(wb_fields_part(reader->json, "normalizer"), "normalizers");
}

static const wb_json *pre_tokenizers(const wb_tokenizer_reader *reader) {
    return wb_stage_steps(wb_fields_part(reader->json, "pre_tokenizer"), "pretokenizers");
}

static bool has_text(const wb_json *step, const char *key, const char *text) {
    return wb_json_is_text(wb_json_get(step, key), text);
}

static const wb_json *find_step(const wb_json *steps, const char *type) {
    WB_JSON_EACH(step, steps) {
        if (has_text(step, "type", type))
            return step;
    }
    return NULL;
}

static bool has_pattern(const wb_json *step, const char *kind, const char *text) {
    return has_text(wb_json_get(step, "pattern"), kind, text);
}

/* What the steps before a model of SentencePiece's pieces do. */
typedef struct spacing {
    bool marks_spaces, collapses_spaces;
    bool prepends;           /* a space before every stretch of text */
    bool prepends_sparingly; /* Metaspace's: never before another, and maybe only the first */
    bool does_more;
    const wb_json *charsmap;
} spacing;

static void add_to_spacing(spacing *found, const wb_json *step) {
    if (has_text(step, "replacement", WB_SPACE_MARK)) {
        found->marks_spaces = true;
        found->prepends_sparingly =
            !has_text(step, "prepend_scheme", "never") &&
            !wb_json_is(wb_json_get(step, "add_prefix_space"), WB_JSON_FALSE);
    } else if (has_pattern(step, "Regex", " {2,}") || has_text(step, "type", "WhitespaceSplit")) {
        found->collapses_spaces = true;
    } else if (has_text(step, "content", WB_SPACE_MARK)) {
        found->marks_spaces = true;
    } else if (has_text(step, "prepend", WB_SPACE_MARK)) {
        found->prepends = true;
    } else if (has_text(step, "type", "Precompiled")) {
        found->charsmap = wb_json_get(step, "precompiled_charsmap");
    } else if (has_text(step, "type", "Split") && has_pattern(step, "String", " ")) {
        found->does_more |= !found->marks_spaces; /* Gemma's splits at spaces once none is left */
    } else {
        found->does_more |= !has_text(step, "type", "Strip") || !found->charsmap;
    }
}

static spacing spacing_of(const wb_tokenizer_reader *reader) {
    spacing found = {0};
    WB_JSON_EACH(step, normalizers(reader)) {
        add_to_spacing(&found, step);
    }
    WB_JSON_EACH(step, pre_tokenizers(reader)) {
        add_to_spacing(&found, step);
    }
    return found;
}

bool wb_json_adds_space_sparingly(const wb_tokenizer_reader *reader) {
    spacing found = spacing_of(reader);
    return found.prepends_sparingly && !found.prepends;
}

/* ---- Models --------------------------------------------------------------------------------- */

static void read_byte_level(wb_tokenizer_reader *reader, wb_fields model) {
    const wb_json *steps = pre_tokenizers(reader);
    reader->vocabulary.kind = WB_BYTE_LEVEL;
    reader->splitting = wb_splitting_of_steps(wb_fields_part(reader->json, "pre_tokenizer"), steps);
    reader->splitting.takes_whole = wb_field_flag(model, "ignore_merges", false);
    wb_name_splitting(reader, steps);
    bool rewrites = false;
    WB_JSON_EACH(step, normalizers(reader)) {
        rewrites |= !has_text(step, "type", "NFC"); /* nearly all text is in NFC already */
    }
    if (rewrites)
        wb_note_rewriting(reader);
}

static bool family_keeps_merges(const wb_tokenizer_reader *reader) {
    return wb_json_is_text(wb_field(reader->family, "model"),
                           wb_vocabulary_kinds[WB_CHARACTER_BPE].name);
}

static void read_character_bpe(wb_tokenizer_reader *reader, wb_fields model) {
    spacing found = spacing_of(reader);
    bool adds_space = found.prepends || found.prepends_sparingly;
    if (!found.marks_spaces || !wb_field_flag(model, "byte_fallback", false))
        wb_refuse_tokenizer(reader, "it is BPE with neither byte-level tokens nor byte fallback");
    /* llama.cpp can add a space only where it merges by scores. */
    bool keeps_merges = family_keeps_merges(reader) && !adds_space;
    reader->vocabulary.kind = keeps_merges ? WB_CHARACTER_BPE : WB_SENTENCEPIECE;
    reader->vocabulary.adds_space = adds_space;
    if (found.does_more || found.collapses_spaces || found.charsmap)
        wb_note_rewriting(reader);
    if (wb_json_adds_space_sparingly(reader))
        wb_note_spacing(reader);
}

static void read_bpe(wb_tokenizer_reader *reader, wb_fields model) {
    if (wb_field_text(model, "continuing_subword_prefix", "").size ||
        wb_field_text(model, "end_of_word_suffix", "").size)
        wb_refuse_tokenizer(reader, "its BPE marks the insides or ends of words");
    if (!wb_json_is(wb_field(model, "merges"), WB_JSON_ARRAY))
        wb_field_wrong(model, "merges", "a list");
    if (find_step(pre_tokenizers(reader), "ByteLevel"))
        read_byte_level(reader, model);
    else
        read_character_bpe(reader, model);
}

static void read_wordpiece(wb_tokenizer_reader *reader, wb_fields model) {
    wb_vocabulary *vocabulary = &reader->vocabulary;
    const wb_json *steps = normalizers(reader), *splits = pre_tokenizers(reader);
    wb_fields bert = wb_fields_part(reader->json, "normalizer");
    bert.json = find_step(steps, "BertNormalizer");
    if (!wb_str_is(wb_field_text(model, "continuing_subword_prefix", "##"), "##") ||
        splits->count != 1 || !find_step(splits, "BertPreTokenizer"))
        wb_refuse_tokenizer(reader, "its WordPiece does not split words as BERT's does");
    vocabulary->kind = WB_WORDPIECE;
    /* transformers lets tokenizer_config.json overrule the normalizer. */
    bool lowercases = wb_field_flag(bert, "lowercase", bert.json != NULL);
    vocabulary->lowercases = wb_field_flag(reader->settings, "do_lower_case", lowercases);
    bool strips_accents = wb_field_flag(bert, "strip_accents", vocabulary->lowercases);
    vocabulary->strips_accents = wb_field_flag(reader->settings, "strip_accents", strips_accents);
    if (!bert.json || steps->count > 1 || !wb_field_flag(bert, "handle_chinese_chars", true))
        wb_note_rewriting(reader);
}

static void read_unigram(wb_tokenizer_reader *reader) {
    wb_vocabulary *vocabulary = &reader->vocabulary;
    spacing found = spacing_of(reader);
    wb_buffer charsmap = {0};
    if (!found.marks_spaces)
        wb_refuse_tokenizer(reader, "its Unigram model does not mark spaces as SentencePiece does");
    if (found.charsmap && found.charsmap->type == WB_JSON_STRING &&
        !wb_base64_decode(&charsmap, found.charsmap->text))
        wb_reading_fail(reader->reading, WB_ERR_FORMAT, "%s: 'precompiled_charsmap' is not base64",
                        reader->where);
    vocabulary->kind = WB_UNIGRAM;
    vocabulary->charsmap = wb_reading_take(reader->reading, &charsmap);
    vocabulary->adds_space = found.prepends || found.prepends_sparingly;
    vocabulary->collapses_spaces = found.collapses_spaces;
    wb_buffer_free(&charsmap);
    if (found.does_more)
        wb_note_rewriting(reader);
}

/* Early files do not say. */
static wb_str type_of_model(wb_fields model) {
    const char *implied = "unnamed";
    if (wb_field(model, "merges"))
        implied = "BPE";
    else if (wb_field(model, "max_input_chars_per_word"))
        implied = "WordPiece";
    else if (wb_json_is(wb_field(model, "vocab"), WB_JSON_ARRAY))
        implied = "Unigram";
    return wb_field_text(model, "type", implied);
}

bool wb_json_derives_from_sentencepiece(const wb_tokenizer_reader *reader) {
    wb_str type = type_of_model(wb_fields_part(reader->json, "model"));
    return !wb_str_is(type, "Unigram") && !wb_str_is(type, "WordPiece") &&
           !find_step(pre_tokenizers(reader), "ByteLevel") && !family_keeps_merges(reader);
}

static bool is_byte_token(wb_str text) {
    return text.size == 6 && wb_glob_match(wb_cstr("<0x[0-9A-F][0-9A-F]>"), text);
}

/* A SentencePiece model states these types, and tokenizer.json only implies them. */
static void type_pieces(wb_tokenizer_reader *reader, wb_fields model) {
    wb_listed_token *listed = (wb_listed_token *)reader->listed.data;
    const wb_json *unknown = wb_field(model, "unk_token");
    size_t unknown_id = wb_field_index(model, "unk_id", INT32_MAX);
    bool has_bytes = wb_field_flag(model, "byte_fallback", false);
    for (size_t i = 0; i < wb_listed_count(reader); i++) {
        wb_token *token = &listed[i].token;
        if (has_bytes && is_byte_token(token->text))
            token->type = WB_TOKEN_BYTE;
        else if (i == unknown_id || (unknown && wb_str_equal(token->text, unknown->text)))
            token->type = WB_TOKEN_UNKNOWN;
    }
}

void wb_read_tokenizer_json(wb_tokenizer_reader *reader) {
    wb_fields model = wb_fields_part(reader->json, "model");
    wb_str type = type_of_model(model);
    if (wb_str_is(type, "BPE"))
        read_bpe(reader, model);
    else if (wb_str_is(type, "WordPiece"))
        read_wordpiece(reader, model);
    else if (wb_str_is(type, "Unigram"))
        read_unigram(reader);
    else
        wb_refuse_tokenizer(
            reader, wb_arena_printf(&reader->reading->arena, "its model is '%.*s'", WB_SHOW(type)));
    if (wb_vocabulary_kinds[reader->vocabulary.kind].marks_spaces)
        type_pieces(reader, model);
    wb_place_tokens(reader);
}
