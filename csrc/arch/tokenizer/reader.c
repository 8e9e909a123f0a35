/* Choosing the file that holds a folder's vocabulary, and checking what came of it. */
#include "arch/tokenizer/reader.h"

#include "arch/tokenizer/files.h"
#include "base/text.h"
#include "model/report.h"
#include "model/value.h"

/* For a folder without tokenizer.json: by tokenizer_class, or else by model_type. */
static const struct {
    const char *class_name, *pre_tokenizer;
} classes[] = {
    {"GPT2Tokenizer", "gpt-2"},  {"GPT2TokenizerFast", "gpt-2"},  {"gpt2", "gpt-2"},
    {"Qwen2Tokenizer", "qwen2"}, {"Qwen2TokenizerFast", "qwen2"}, {"Qwen3_5Tokenizer", "qwen35"},
};

void wb_reader_open(wb_tokenizer_reader *reader) {
    wb_reading *reading = reader->reading;
    const wb_tokenizer_request *request = reader->request;
    const wb_model *from = request->from;
    const char *where = wb_arena_printf(&reading->arena, "%s: config.json", wb_model_label(from));
    reader->vocabulary.merges = wb_value_from_array(WB_TYPE_STRING, 0, wb_cstr(""));
    reader->config = request->config ? wb_fields_of_json(reading, request->config, where)
                                     : wb_stored_config(reading, from);
    reader->family = wb_fields_of_json(reading, request->options, "the family's 'tokenizer'");
    reader->json = wb_fields_of_json(reading, NULL, "");
    reader->generation = wb_fields_of_file(reading, from, WB_GENERATION_FILE);
    reader->settings = wb_fields_of_file(reading, from, WB_SETTINGS_FILE);
}

void wb_reader_close(wb_tokenizer_reader *reader) {
    wb_buffer_free(&reader->listed);
    wb_buffer_free(&reader->merges);
    wb_vocabulary_free(&reader->vocabulary);
}

/* ---- What llama.cpp cannot follow ----------------------------------------------------------- */

static void note_loss(const wb_tokenizer_reader *reader, const char *text) {
    wb_report_add(reader->request->report, WB_NOTE_LOSS, "%s", text);
}

void wb_note_rewriting(const wb_tokenizer_reader *reader) {
    note_loss(reader, "the tokenizer rewrites text before splitting it, and llama.cpp does not do "
                      "the same: text that it would change gets other tokens");
}

void wb_note_spacing(const wb_tokenizer_reader *reader) {
    note_loss(reader,
              "llama.cpp adds a space before every stretch of text, and this tokenizer does "
              "not: text that follows a special token or starts with a space may get other "
              "tokens");
}

void wb_refuse_tokenizer(wb_tokenizer_reader *reader, const char *what) {
    if (wb_reading_ok(reader->reading))
        wb_reading_fail(reader->reading, WB_ERR_UNSUPPORTED,
                        "%s: %s, and llama.cpp has no such tokenizer: take the tokenizer files out "
                        "of the folder to convert the weights alone",
                        reader->where, what);
}

void wb_name_splitting(wb_tokenizer_reader *reader, const wb_json *found) {
    const wb_pre_tokenizer *row = wb_recognise_splitting(&reader->splitting);
    const char *given = reader->request->pre_tokenizer;
    if (given || row)
        reader->vocabulary.pre = wb_cstr(given ? given : row->name);
    else if (!reader->accepts_any_splitting)
        wb_refuse_splitting(reader->reading, reader->where, found);
}

static void check_splitting(wb_tokenizer_reader *reader) {
    const wb_vocabulary *vocabulary = &reader->vocabulary;
    const wb_pre_tokenizer *found = wb_recognise_splitting(&reader->splitting);
    const wb_pre_tokenizer *named = wb_pre_tokenizer_named(vocabulary->pre);
    wb_report *report = reader->request->report;
    wb_str example = {0};
    size_t count;
    if (!report)
        return;
    wb_check_pre_tokenizer_name(vocabulary->pre, report);
    if (!found || !named)
        return;
    if (!wb_pre_tokenizers_split_alike(found, named))
        wb_report_add(report, WB_NOTE_LOSS,
                      "the tokenizer splits text as '%s' does, so as '%.*s' some text gets other "
                      "tokens",
                      found->name, WB_SHOW(vocabulary->pre));
    else if (named->takes_whole != reader->splitting.takes_whole &&
             (count = wb_count_unmergeable(reader->reading, vocabulary, &example)))
        wb_report_add(report, WB_NOTE_LOSS,
                      "%zu tokens, such as '%.*s', are not what merging their text gives: %s takes "
                      "such a word whole, and %s merges it",
                      count, WB_SHOW(example), named->takes_whole ? "llama.cpp" : "the tokenizer",
                      named->takes_whole ? "the tokenizer" : "llama.cpp");
}

static void check_wordpiece(const wb_tokenizer_reader *reader) {
    if (!reader->vocabulary.lowercases || !reader->vocabulary.strips_accents)
        note_loss(reader, "the tokenizer keeps capitals or accents, and a llama.cpp that does not "
                          "read the tokenizer.ggml.normalizer keys removes them");
}

/* The table starts with the size of its trie, and llama.cpp trusts it. */
static void check_unigram(wb_tokenizer_reader *reader) {
    const wb_vocabulary *vocabulary = &reader->vocabulary;
    wb_cursor charsmap = wb_cursor_over(vocabulary->charsmap);
    uint32_t trie_size = wb_cursor_u32(&charsmap);
    bool has_bytes = false;
    if (charsmap.size && trie_size >= wb_cursor_left(&charsmap))
        wb_reading_fail(reader->reading, WB_ERR_FORMAT,
                        "%s: its table of characters is cut short: download it again",
                        reader->where);
    for (size_t id = 0; id < vocabulary->count; id++)
        has_bytes |= vocabulary->tokens[id].type == WB_TOKEN_BYTE;
    if (has_bytes)
        note_loss(reader, "the tokenizer spells an unknown character in bytes, and llama.cpp gives "
                          "the unknown token for it");
}

/* Each merge must make a token. That token is scored by its best rank, for SentencePiece's BPE. */
static void check_merges(wb_tokenizer_reader *reader) {
    wb_vocabulary *vocabulary = &reader->vocabulary;
    wb_cursor merges = wb_cursor_over(vocabulary->merges.data);
    wb_buffer joined = {0};
    for (size_t rank = 0; rank < vocabulary->merges.count && !reader->reading->status; rank++) {
        wb_str merge = wb_next_string(&merges);
        const char *gap = wb_merge_gap(merge);
        size_t left = gap ? (size_t)(gap - merge.data) : 0, id = WB_ABSENT;
        if (gap) {
            joined.size = 0;
            wb_buffer_put(&joined, merge.data, left);
            wb_buffer_put_str(&joined, wb_str_after(merge, left + 1));
            id = wb_index_find(&vocabulary->ids, wb_buffer_str(&joined));
        }
        if (id == WB_ABSENT)
            wb_reading_fail(reader->reading, WB_ERR_FORMAT, "%s: the merge '%.*s' %s",
                            reader->where, WB_SHOW(merge),
                            gap ? "makes no token of the vocabulary"
                                : "is not two tokens and a space");
        else if (vocabulary->tokens[id].score == WB_NEVER_MERGED)
            vocabulary->tokens[id].score = (float)-(int64_t)rank;
    }
    reader->reading->arena.failed |= joined.failed;
    wb_buffer_free(&joined);
}

/* JSON can spell half of a character, which becomes bytes that start with 0xED. */
static void check_texts(wb_tokenizer_reader *reader) {
    for (size_t id = 0; id < reader->vocabulary.count; id++) {
        wb_str text = reader->vocabulary.tokens[id].text;
        if (text.size && memchr(text.data, 0xED, text.size) && !wb_utf8_valid(text))
            wb_reading_fail(reader->reading, WB_ERR_FORMAT, "%s: the token %zu is not UTF-8",
                            reader->where, id);
    }
}

/* ---- Plain files ---------------------------------------------------------------------------- */

static wb_str next_line(wb_str *rest) {
    const char *end = memchr(rest->data, '\n', rest->size);
    wb_str line = {rest->data, end ? (size_t)(end - rest->data) : rest->size};
    *rest = wb_str_after(*rest, line.size + (end != NULL));
    return line;
}

static void name_by_class(wb_tokenizer_reader *reader) {
    const char *name = reader->request->pre_tokenizer;
    bool has_class = wb_field(reader->settings, "tokenizer_class") != NULL;
    wb_str class_name = has_class ? wb_field_text(reader->settings, "tokenizer_class", NULL)
                                  : wb_field_text(reader->config, "model_type", "");
    bool adds_space = wb_field_flag(reader->settings, "add_prefix_space", false);
    for (size_t i = 0; i < WB_COUNT(classes) && !name && !adds_space; i++)
        if (wb_str_is(class_name, classes[i].class_name))
            name = classes[i].pre_tokenizer;
    if (name)
        reader->vocabulary.pre = wb_cstr(name);
    else if (!reader->accepts_any_splitting && wb_reading_ok(reader->reading))
        reader->reading->status = wb_fail_hint(
            reader->reading->err, WB_ERR_UNSUPPORTED, WB_HINT("pre_tokenizer", NULL),
            "%s: without tokenizer.json, how '%.*s' splits text is unknown: give llama.cpp's name "
            "for it with",
            wb_model_label(reader->request->from), WB_SHOW(class_name));
}

static void read_vocab_and_merges(wb_tokenizer_reader *reader) {
    const wb_model *from = reader->request->from;
    const wb_json *vocab = wb_fields_of_file(reader->reading, from, "vocab.json").json;
    wb_str rest = wb_text_file(reader->reading, from, wb_cstr("merges.txt"));
    reader->vocabulary.kind = WB_BYTE_LEVEL;
    for (const wb_json *entry = vocab ? vocab->first : NULL; entry; entry = entry->next)
        wb_list_json_token(reader, entry);
    if (wb_str_starts_with(rest, "#version"))
        next_line(&rest);
    while (rest.size) {
        wb_json line = {.type = WB_JSON_STRING, .text = next_line(&rest)};
        if (line.text.size)
            wb_list_merge(reader, &line);
    }
    name_by_class(reader);
    wb_place_tokens(reader);
}

static void read_vocab_txt(wb_tokenizer_reader *reader) {
    wb_vocabulary *vocabulary = &reader->vocabulary;
    wb_str rest = wb_text_file(reader->reading, reader->request->from, wb_cstr("vocab.txt"));
    vocabulary->kind = WB_WORDPIECE;
    vocabulary->lowercases = wb_field_flag(reader->settings, "do_lower_case", true);
    vocabulary->strips_accents =
        wb_field_flag(reader->settings, "strip_accents", vocabulary->lowercases);
    while (rest.size)
        wb_list_token(reader, wb_listed_count(reader),
                      (wb_token){next_line(&rest), 0, .type = WB_TOKEN_NORMAL});
    wb_place_tokens(reader);
}

/* ---- The choice ----------------------------------------------------------------------------- */

/* The file, which messages name from now on, or NULL. */
static const wb_value *turn_to(wb_tokenizer_reader *reader, const char *name) {
    const wb_model *from = reader->request->from;
    const wb_value *file = wb_model_lookup(from, WB_FILES, wb_cstr(name));
    const char *where =
        wb_arena_printf(&reader->reading->arena, "%s: %s", wb_model_label(from), name);
    if (file && where)
        reader->where = where;
    return file;
}

static bool read_best_file(wb_tokenizer_reader *reader) {
    const wb_value *model;
    reader->where = wb_model_label(reader->request->from);
    if (turn_to(reader, "tokenizer.json"))
        wb_load_tokenizer_json(reader);
    if (wb_json_derives_from_sentencepiece(reader) &&
        (model = turn_to(reader, "tokenizer.model")) &&
        !wb_sentencepiece_is_outgrown(reader, model->data)) {
        reader->listed.size = reader->merges.size = reader->vocabulary.merges.count = 0;
        wb_read_sentencepiece(reader, model->data);
    } else if (turn_to(reader, "tokenizer.json")) {
        wb_read_tokenizer_json(reader);
    } else if (turn_to(reader, "merges.txt") && turn_to(reader, "vocab.json")) {
        read_vocab_and_merges(reader);
    } else if (turn_to(reader, "tekken.json")) {
        wb_read_tekken(reader);
    } else if (turn_to(reader, "vocab.txt")) {
        read_vocab_txt(reader);
    } else if ((model = turn_to(reader, "tokenizer.model")) ||
               (model = turn_to(reader, "spiece.model"))) {
        wb_read_sentencepiece(reader, model->data);
    } else {
        return false;
    }
    return true;
}

bool wb_read_vocabulary(wb_tokenizer_reader *reader) {
    wb_vocabulary *vocabulary = &reader->vocabulary;
    bool found = read_best_file(reader);
    reader->reading->arena.failed |= reader->merges.failed;
    if (!wb_reading_ok(reader->reading) || !found)
        return false;
    vocabulary->merges.data = wb_buffer_str(&reader->merges);
    check_texts(reader);
    check_merges(reader);
    if (vocabulary->kind == WB_BYTE_LEVEL)
        check_splitting(reader);
    else if (vocabulary->kind == WB_WORDPIECE)
        check_wordpiece(reader);
    else if (vocabulary->kind == WB_UNIGRAM)
        check_unigram(reader);
    return wb_reading_ok(reader->reading);
}
