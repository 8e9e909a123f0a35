/* From the tokens that the files list to llama.cpp's: exactly one for each row of the embedding,
 * no two alike, and spelled as it seeks them. */
#include "arch/tokenizer/reader.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "model/report.h"

static wb_listed_token *listed_tokens(const wb_tokenizer_reader *reader) {
    return (wb_listed_token *)reader->listed.data;
}

size_t wb_listed_count(const wb_tokenizer_reader *reader) {
    return reader->listed.size / sizeof(wb_listed_token);
}

static void list(wb_tokenizer_reader *reader, uint64_t id, wb_token token, bool is_added) {
    if (id > INT32_MAX || wb_listed_count(reader) >= WB_MAX_TOKENS)
        wb_reading_fail(reader->reading, WB_ERR_FORMAT,
                        "%s: the token '%.*s' has the id %" PRIu64 ", which no model has",
                        reader->where, WB_SHOW(token.text), id);
    if (reader->reading->status)
        return;
    wb_listed_token entry = {token, (uint32_t)id, is_added};
    wb_buffer_put(&reader->listed, &entry, sizeof entry);
    reader->reading->arena.failed |= reader->listed.failed;
}

void wb_list_token(wb_tokenizer_reader *reader, uint64_t id, wb_token token) {
    list(reader, id, token, false);
}

/* ---- Added tokens --------------------------------------------------------------------------- */

static void list_added(wb_tokenizer_reader *reader, uint64_t id, wb_str text, bool is_special,
                       bool is_literal) {
    wb_token_type type = is_special ? WB_TOKEN_CONTROL : WB_TOKEN_USER_DEFINED;
    list(reader, id, (wb_token){text, WB_NEVER_MERGED, type, is_literal}, true);
}

static void list_described(wb_tokenizer_reader *reader, uint64_t id, wb_fields entry) {
    wb_str text = wb_field_text(entry, "content", NULL);
    list_added(reader, id, text, wb_field_flag(entry, "special", false),
               !wb_field_flag(entry, "normalized", true));
}

/* The most trusted source comes last. */
static void list_added_tokens(wb_tokenizer_reader *reader) {
    wb_fields oldest =
        wb_fields_of_file(reader->reading, reader->request->from, "added_tokens.json");
    wb_fields decoder = wb_fields_part(reader->settings, "added_tokens_decoder");
    uint64_t id;
    for (const wb_json *item = oldest.json ? oldest.json->first : NULL; item; item = item->next) {
        if (wb_json_to_u64(item, &id))
            list_added(reader, id, item->key, false, false);
        else
            wb_reading_fail(reader->reading, WB_ERR_FORMAT,
                            "%s: '%.*s' must be an integer from 0 up", oldest.where,
                            WB_SHOW(item->key));
    }
    WB_JSON_EACH(item, wb_field_list(reader->json, "added_tokens", WB_JSON_OBJECT)) {
        wb_fields entry = wb_fields_item(reader->json, "added_tokens", item);
        list_described(reader, wb_field_index(entry, "id", WB_REQUIRED), entry);
    }
    for (const wb_json *item = decoder.json ? decoder.json->first : NULL; item; item = item->next) {
        if (wb_str_to_u64(item->key, &id))
            list_described(reader, id,
                           wb_fields_item(reader->settings, "added_tokens_decoder", item));
        else
            wb_reading_fail(reader->reading, WB_ERR_FORMAT,
                            "%s: 'added_tokens_decoder' must list tokens by id, and has '%.*s'",
                            decoder.where, WB_SHOW(item->key));
    }
}

/* An added token keeps the score of the one that it lies over, and a type that says more. */
static void lay_over(wb_token *token, const wb_token *added) {
    if (!token->type)
        *token = *added;
    else if (token->type != WB_TOKEN_UNKNOWN && token->type != WB_TOKEN_CONTROL &&
             token->type != WB_TOKEN_BYTE)
        token->type = added->type;
    token->text = added->text;
    token->is_literal = added->is_literal;
}

/* ---- Rows ----------------------------------------------------------------------------------- */

/* Without an embedding, the vocabulary ends at its highest id, short of any that lie far out. */
static size_t size_without_rows(const wb_tokenizer_reader *reader) {
    size_t count = wb_listed_count(reader), size = 0;
    for (size_t i = 0; i < count; i++)
        if (listed_tokens(reader)[i].id < count)
            size = wb_max(size, listed_tokens(reader)[i].id + 1);
    return size;
}

static int compare_listed(const void *a, const void *b) {
    const wb_listed_token *x = a, *y = b;
    if (x->id != y->id)
        return x->id < y->id ? -1 : 1;
    return (int)x->is_added - (int)y->is_added;
}

/* Added tokens may lie beyond the rows, since training never reached them. No other may. */
static void leave_out(wb_tokenizer_reader *reader, wb_listed_token *beyond, size_t count) {

    qsort(beyond, count, sizeof *beyond, compare_listed);
    for (size_t i = 0; i < count; i++) {
        wb_token_type type = beyond[i].token.type;
        if (i + 1 < count && beyond[i + 1].id == beyond[i].id)
            continue;
        reader->without_rows++;
        if (type != WB_TOKEN_CONTROL && type != WB_TOKEN_USER_DEFINED)
            wb_reading_fail(reader->reading, WB_ERR_FORMAT,
                            "%s: the tokenizer has ids up to %" PRIu32
                            ", but the embedding has %zu "
                            "rows: it is another model's tokenizer",
                            wb_model_label(reader->request->from), beyond[count - 1].id,
                            reader->vocabulary.count);
    }
    wb_report_add(reader->request->report, WB_NOTE_LOSS,
                  "%zu added tokens, such as '%.*s', have no row in the embedding and are left out",
                  reader->without_rows, WB_SHOW(beyond[0].token.text));
}

static void place_listed(wb_tokenizer_reader *reader) {
    wb_vocabulary *vocabulary = &reader->vocabulary;
    wb_listed_token *listed = listed_tokens(reader);
    size_t beyond = 0; /* those without a row gather at the front of the list */
    for (size_t i = 0; i < wb_listed_count(reader); i++) {
        wb_listed_token entry = listed[i];
        if (entry.id >= vocabulary->count)
            listed[beyond++] = entry;
        else if (entry.is_added)
            lay_over(&vocabulary->tokens[entry.id], &entry.token);
        else if (!vocabulary->tokens[entry.id].type)
            vocabulary->tokens[entry.id] = entry.token;
        else
            wb_reading_fail(reader->reading, WB_ERR_FORMAT,
                            "%s: the vocabulary repeats the id %" PRIu32, reader->where, entry.id);
    }
    if (beyond)
        leave_out(reader, listed, beyond);
    for (size_t id = 0; id < vocabulary->count; id++)
        if (!vocabulary->tokens[id].type)
            vocabulary->tokens[id] = wb_filler(reader->reading, id);
}

/* llama.cpp aborts on two tokens with one text. Text leads to the higher id, so that one stays. */
static void index_without_repeats(wb_tokenizer_reader *reader) {
    wb_vocabulary *vocabulary = &reader->vocabulary;
    size_t count = 0;
    wb_str example = {0};
    if (wb_vocabulary_index(reader->reading, vocabulary))
        return;
    for (size_t id = 0; id < vocabulary->count; id++) {
        wb_token *token = &vocabulary->tokens[id];
        if (wb_index_find(&vocabulary->ids, token->text) == id)
            continue;
        example = token->text;
        *token = wb_filler(reader->reading, id);
        count++;
    }
    wb_report_add(reader->request->report, WB_NOTE_LOSS,
                  "%zu tokens, such as '%.*s', have the text of a later one, which llama.cpp does "
                  "not allow: their rows are marked unused",
                  count, WB_SHOW(example));
    if (!wb_vocabulary_index(reader->reading, vocabulary))
        wb_reading_fail(reader->reading, WB_ERR_FORMAT,
                        "%s: a token has the text that marks another row as unused", reader->where);
}

void wb_place_tokens(wb_tokenizer_reader *reader) {
    if (!wb_listed_count(reader))
        wb_reading_fail(reader->reading, WB_ERR_FORMAT, "%s: the vocabulary is empty",
                        reader->where);
    list_added_tokens(reader);
    size_t size = reader->request->rows ? reader->request->rows : size_without_rows(reader);
    if (!wb_vocabulary_reserve(reader->reading, &reader->vocabulary, size))
        return;
    place_listed(reader);
    wb_buffer_free(&reader->listed);
    index_without_repeats(reader);
}

/* ---- Spelling ------------------------------------------------------------------------------- */

/* WordPiece marks the pieces that go on with a word, and llama.cpp those that start one. */
static void mark_word_start(wb_reading *reading, wb_token *token, wb_buffer *scratch) {
    if (token->text.size > 2 && wb_str_starts_with(token->text, "##")) {
        token->text = wb_str_after(token->text, 2);
        return;
    }
    wb_buffer_put_str(scratch, wb_cstr(WB_SPACE_MARK));
    wb_buffer_put_str(scratch, token->text);
    token->text = wb_reading_take(reading, scratch);
}

/* llama.cpp seeks a user-defined token in the raw text, and prints it as it is. */
static void unmark_spaces(wb_reading *reading, wb_token *token, wb_buffer *scratch) {
    for (wb_str rest = token->text; rest.size;) {
        bool is_mark = wb_str_starts_with(rest, WB_SPACE_MARK);
        wb_buffer_put(scratch, is_mark ? " " : rest.data, 1);
        rest = wb_str_after(rest, is_mark ? strlen(WB_SPACE_MARK) : 1);
    }
    token->text = wb_reading_take(reading, scratch);
}

/* Gives whether the text has changed. */
static bool respell(wb_tokenizer_reader *reader, wb_token *token, wb_buffer *scratch) {
    wb_vocabulary_kind kind = reader->vocabulary.kind;
    if (kind == WB_WORDPIECE && token->type == WB_TOKEN_NORMAL) {
        mark_word_start(reader->reading, token, scratch);
        return true;
    }
    if ((kind != WB_SENTENCEPIECE && kind != WB_CHARACTER_BPE) ||
        token->type != WB_TOKEN_USER_DEFINED || wb_str_find(token->text, WB_SPACE_MARK) == SIZE_MAX)
        return false;
    /* In tokenizer.json, a literal token's mark matches no space. Merging may still make the token,
     * as it makes Gemma's runs of spaces, and a list of merges needs it as it is spelled. */
    bool has_merges = reader->vocabulary.merges.count > 0;
    bool is_merged = has_merges && token->score != WB_NEVER_MERGED;
    if (is_merged && (token->is_literal || kind == WB_CHARACTER_BPE)) {
        token->type = WB_TOKEN_NORMAL;
        if (!token->is_literal)
            wb_report_add(reader->request->report, WB_NOTE_LOSS,
                          "the tokenizer seeks '%.*s' before merging, and llama.cpp merges it",
                          WB_SHOW(token->text));
        return false;
    }
    if (has_merges && token->is_literal)
        return false;
    unmark_spaces(reader->reading, token, scratch);
    return true;
}

void wb_respell_vocabulary(wb_tokenizer_reader *reader) {
    wb_vocabulary *vocabulary = &reader->vocabulary;
    wb_buffer scratch = {0};
    bool changed = false;
    WB_JSON_EACH(visible, wb_field_list(reader->family, "visible", WB_JSON_STRING)) {
        size_t id = wb_index_find(&vocabulary->ids, visible->text);
        if (id != WB_ABSENT)
            vocabulary->tokens[id].type = WB_TOKEN_USER_DEFINED;
    }
    for (size_t id = 0; id < vocabulary->count; id++)
        changed |= respell(reader, &vocabulary->tokens[id], &scratch);
    wb_buffer_free(&scratch);
    if (changed)
        index_without_repeats(reader);
}
