/* The tokens that have a role, and the ones that frame each text. */
#include "arch/tokenizer/keys.h"

#include "base/text.h"
#include "model/report.h"

#define ADDS_BOS_KEY WB_GGML "add_bos_token"
#define ADDS_EOS_KEY WB_GGML "add_eos_token"
#define ADDS_SEP_KEY WB_GGML "add_sep_token"
#define NONE WB_ABSENT

static const struct {
    const char *key; /* GGUF's, misspelling included */
    const char *setting, *bert_setting, *config_key;
    const char *usual_text, *bert_text; /* for files that leave the names to their class */
} roles[WB_SPECIALS] = {
    [WB_BOS] = {WB_GGML "bos_token_id", "bos_token", "cls_token", "bos_token_id", "<s>", "[CLS]"},
    [WB_EOS] = {WB_GGML "eos_token_id", "eos_token", NULL, "eos_token_id", "</s>", "[SEP]"},
    [WB_UNK] = {WB_GGML "unknown_token_id", "unk_token", "unk_token", "unk_token_id", "<unk>",
                "[UNK]"},
    [WB_SEP] = {WB_GGML "seperator_token_id", "sep_token", "sep_token", "sep_token_id", NULL,
                "[SEP]"},
    [WB_PAD] = {WB_GGML "padding_token_id", "pad_token", "pad_token", "pad_token_id", "<pad>",
                "[PAD]"},
    [WB_MASK] = {WB_GGML "mask_token_id", "mask_token", "mask_token", "mask_token_id", "<mask>",
                 "[MASK]"},
};

/* What llama.cpp takes where a key is missing. */
static const wb_specials defaults[WB_VOCABULARY_KINDS] = {
    [WB_BYTE_LEVEL] = {.ids = {NONE, NONE, NONE, NONE, NONE, NONE}},
    [WB_SENTENCEPIECE] = {.ids = {1, 2, 0, NONE, NONE, NONE}, .adds_bos = true},
    [WB_CHARACTER_BPE] = {.ids = {NONE, NONE, NONE, NONE, NONE, NONE}, .adds_bos = true},
    [WB_WORDPIECE] = {.ids = {101, NONE, 100, 102, 0, 103}, .adds_bos = true, .adds_eos = true},
    [WB_UNIGRAM] = {.ids = {NONE, 1, 2, NONE, NONE, NONE}, .adds_eos = true},
};

const char *wb_special_setting(wb_special special, wb_vocabulary_kind kind) {
    return kind == WB_WORDPIECE ? roles[special].bert_setting : roles[special].setting;
}

/* ---- The post-processor --------------------------------------------------------------------- */

typedef struct framing {
    bool is_stated;
    bool is_beyond_keys; /* it takes more than one token on a side */
    size_t first, last;  /* or NONE */
    bool doubles_last;   /* between the texts of a pair, as RoBERTa's does */
} framing;

static size_t id_below(const wb_json *number, size_t count) {
    uint64_t id;
    return wb_json_to_u64(number, &id) && id < count ? id : NONE;
}

static const wb_json *special_name(const wb_json *part) {
    return wb_json_get(wb_json_get(part, "SpecialToken"), "id");
}

/* The one token that a part of a template stands for, or NONE. */
static size_t id_of_part(const wb_vocabulary *vocabulary, wb_fields step, const wb_json *part) {
    const wb_json *name = special_name(part);
    if (!name)
        return NONE;
    const wb_json *ids =
        wb_json_get(wb_json_find(wb_field(step, "special_tokens"), name->text), "ids");
    if (!ids)
        return wb_index_find(&vocabulary->ids, name->text);
    return ids->count == 1 ? id_below(ids->first, vocabulary->count) : NONE;
}

static framing framing_of_template(const wb_vocabulary *vocabulary, wb_fields step) {
    const wb_json *single = wb_field_list(step, "single", WB_JSON_OBJECT);
    const wb_json *pair = wb_field_list(step, "pair", WB_JSON_OBJECT);
    size_t first = id_of_part(vocabulary, step, single->first);
    size_t last = id_of_part(vocabulary, step, single->last);
    if (single->count > 1U + (first != NONE) + (last != NONE))
        return (framing){true, true, NONE, NONE, false};
    size_t after_first_text = id_of_part(vocabulary, step, wb_json_at(pair, single->count));
    return (framing){single->count > 0, false, first, last,
                     last != NONE && last != first && after_first_text == last};
}

static framing read_framing(const wb_tokenizer_reader *reader) {
    wb_fields step = wb_fields_part(reader->json, "post_processor");
    size_t count = reader->vocabulary.count;
    WB_JSON_EACH(item, wb_stage_steps(step, "processors")) {
        step.json = item;
        wb_str type = wb_field_text(step, "type", NULL);
        bool is_roberta = wb_str_is(type, "RobertaProcessing");
        if (wb_str_is(type, "TemplateProcessing"))
            return framing_of_template(&reader->vocabulary, step);
        if (is_roberta || wb_str_is(type, "BertProcessing"))
            return (framing){true, false, id_below(wb_json_at(wb_field(step, "cls"), 1), count),
                             id_below(wb_json_at(wb_field(step, "sep"), 1), count), is_roberta};
    }
    return (framing){.first = NONE, .last = NONE};
}

/* ---- To keys -------------------------------------------------------------------------------- */

static size_t named_id(const wb_vocabulary *vocabulary, wb_fields file, const char *setting) {
    const wb_json *value = setting ? wb_field(file, setting) : NULL;
    if (!value)
        return NONE;
    wb_str text = value->type == WB_JSON_OBJECT
                      ? wb_field_text(wb_fields_part(file, setting), "content", NULL)
                      : wb_field_text(file, setting, NULL);
    return wb_index_find(&vocabulary->ids, text);
}

static bool is_tekken(const wb_tokenizer_reader *reader) {
    return !reader->json.json && reader->splitting.takes_whole;
}

static size_t implied_id(const wb_tokenizer_reader *reader, wb_special role) {
    const wb_vocabulary *vocabulary = &reader->vocabulary;
    if (vocabulary->kind == WB_WORDPIECE)
        return wb_index_find(&vocabulary->ids, wb_cstr(roles[role].bert_text));
    if (!roles[role].usual_text || (vocabulary->kind != WB_UNIGRAM && !is_tekken(reader)))
        return NONE;
    size_t id = wb_index_find(&vocabulary->ids, wb_cstr(roles[role].usual_text));
    return id != NONE && vocabulary->tokens[id].type != WB_TOKEN_NORMAL ? id : NONE;
}

/* The tokens that the model itself puts in this role, whatever the settings name. */
static size_t used_id(const wb_tokenizer_reader *reader, const framing *frame, wb_special role) {
    const wb_vocabulary *vocabulary = &reader->vocabulary;
    bool is_bert = vocabulary->kind == WB_WORDPIECE;
    if (role == WB_BOS)
        return frame->first;
    if (role == WB_EOS || (role == WB_SEP && (is_bert || frame->doubles_last)))
        return frame->last;
    if (role == WB_UNK && is_bert)
        return named_id(vocabulary, wb_fields_part(reader->json, "model"), "unk_token");
    for (size_t id = 0; role == WB_UNK && vocabulary->kind == WB_UNIGRAM && id < vocabulary->count;
         id++)
        if (vocabulary->tokens[id].type == WB_TOKEN_UNKNOWN)
            return id;
    return NONE;
}

/* All the tokens that the files give a role, the most trusted first. */
static wb_stops find_role(wb_tokenizer_reader *reader, wb_fields map, const framing *frame,
                          wb_special role) {
    wb_vocabulary *vocabulary = &reader->vocabulary;
    bool is_bert = vocabulary->kind == WB_WORDPIECE;
    const char *setting =
        wb_special_setting(is_bert && role == WB_EOS ? WB_SEP : role, vocabulary->kind);
    wb_stops found = {0};
    wb_add_stop(&found, used_id(reader, frame, role));
    wb_add_stop(&found, named_id(vocabulary, reader->settings, setting));
    wb_add_stop(&found, named_id(vocabulary, map, setting));
    size_t named = found.count;
    if (!is_bert) {
        wb_add_configured(&found, reader->config, roles[role].config_key, vocabulary->count);
        wb_add_configured(&found, reader->generation, roles[role].config_key, vocabulary->count);
    }
    if (!found.count)
        wb_add_stop(&found, implied_id(reader, role));
    if (!found.count)
        return found;
    wb_token *token = &vocabulary->tokens[found.ids[0]];
    if (is_bert || (named && token->type == WB_TOKEN_USER_DEFINED))
        token->type = WB_TOKEN_CONTROL;
    return found;
}

/* Only SentencePiece's BPE has a token in llama.cpp without a key that names one. */
static bool has_token(const wb_tokenizer_reader *reader, const wb_model *keys, wb_special role) {
    return wb_key(keys, roles[role].key) || reader->vocabulary.kind == WB_SENTENCEPIECE;
}

static void put_framing(wb_tokenizer_reader *reader, const framing *frame, wb_model *keys) {
    wb_vocabulary_kind kind = reader->vocabulary.kind;
    bool bos = frame->first != NONE, eos = frame->last != NONE;
    if (!frame->is_stated) {
        bool usual_bos = !reader->json.json && (defaults[kind].adds_bos || is_tekken(reader));
        bool usual_eos = !reader->json.json && defaults[kind].adds_eos;
        bos = wb_field_flag(reader->settings, "add_bos_token", usual_bos) &&
              has_token(reader, keys, WB_BOS);
        eos = wb_field_flag(reader->settings, "add_eos_token", usual_eos) &&
              has_token(reader, keys, WB_EOS);
    }
    wb_put_flag(reader->reading, keys, ADDS_BOS_KEY, bos);
    wb_put_flag(reader->reading, keys, ADDS_EOS_KEY, eos);
    if (frame->doubles_last || kind == WB_WORDPIECE)
        wb_put_flag(reader->reading, keys, ADDS_SEP_KEY, frame->doubles_last);
    if (frame->is_beyond_keys)
        wb_report_add(reader->request->report, WB_NOTE_LOSS,
                      "the tokenizer frames each text with more than one token on a side, which "
                      "llama.cpp cannot: it adds none, so a prompt must hold them");
    if (kind == WB_CHARACTER_BPE && !bos)
        wb_report_add(reader->request->report, WB_NOTE_FALLBACK,
                      "llama.cpp starts each text with the bos token, which this tokenizer leaves "
                      "to the chat template");
}

void wb_specials_to_keys(wb_tokenizer_reader *reader, wb_model *keys) {
    wb_reading *reading = reader->reading;
    framing frame = read_framing(reader);
    wb_fields map = wb_fields_of_file(reading, reader->request->from, WB_SPECIALS_FILE);
    wb_stops found[WB_SPECIALS];
    for (int role = 0; role < WB_SPECIALS; role++)
        found[role] = find_role(reader, map, &frame, (wb_special)role);
    wb_respell_vocabulary(reader);
    wb_vocabulary_to_keys(reading, &reader->vocabulary, keys);
    for (int role = 0; role < WB_SPECIALS && wb_reading_ok(reading); role++) {
        if (role == WB_EOS)
            wb_stops_to_keys(reading, &found[role], keys, reader->request->report);
        else if (found[role].count)
            wb_put_key(reading, keys, roles[role].key,
                       wb_value_from_int(WB_TYPE_U32, (int64_t)found[role].ids[0]));
    }
    put_framing(reader, &frame, keys);
}

/* ---- From keys ------------------------------------------------------------------------------ */

wb_specials wb_specials_of_keys(wb_reading *reading, const wb_model *keys,
                                const wb_vocabulary *vocabulary) {
    wb_fields fields = wb_fields_of_metadata(reading, keys);
    wb_specials specials = defaults[vocabulary->kind];
    const wb_pre_tokenizer *row = wb_pre_tokenizer_named(vocabulary->pre);
    bool is_bert = vocabulary->kind == WB_WORDPIECE;
    int64_t id;
    if (is_bert && wb_model_int(keys, WB_GGML "cls_token_id", &id))
        specials.ids[WB_BOS] = (size_t)id;
    for (int role = 0; role < WB_SPECIALS; role++) {
        if (wb_model_int(keys, roles[role].key, &id))
            specials.ids[role] = (size_t)id;
        if (specials.ids[role] >= vocabulary->count)
            specials.ids[role] = NONE;
    }
    if (is_bert)
        specials.ids[WB_EOS] = specials.ids[WB_SEP];
    specials.adds_bos =
        wb_field_flag(fields, ADDS_BOS_KEY, specials.adds_bos || (row && row->adds_bos));
    specials.adds_eos = is_bert || wb_field_flag(fields, ADDS_EOS_KEY, specials.adds_eos);
    specials.adds_sep = wb_field_flag(fields, ADDS_SEP_KEY, false);
    specials.adds_bos &= specials.ids[WB_BOS] != NONE;
    specials.adds_eos &= specials.ids[WB_EOS] != NONE;
    specials.adds_sep &= specials.ids[WB_SEP] != NONE;
    return specials;
}

/* ---- The spaces beside a special token ------------------------------------------------------ */

/* llama.cpp looks these up in a model that has Phi-3's name, and strips after all but them. */
static const char *const phi3_keeps_spaces[] = {"<unk>", "<s>", "<|endoftext|>"};

bool wb_has_phi3_name(const wb_model *keys) {
    wb_str name = wb_model_text(keys, "general.name");
    return wb_glob_match(wb_cstr("*[Pp][Hh][Ii]3*"), name) ||
           wb_glob_match(wb_cstr("*[Pp][Hh][Ii]-3*"), name);
}

bool wb_phi3_strips_after(wb_str token) {
    for (size_t i = 0; i < WB_COUNT(phi3_keeps_spaces); i++)
        if (wb_str_is(token, phi3_keeps_spaces[i]))
            return false;
    return true;
}

static bool has_phi3_tokens(const wb_vocabulary *vocabulary) {
    bool has_all = wb_index_find(&vocabulary->ids, wb_cstr("</s>")) != NONE;
    for (size_t i = 0; i < WB_COUNT(phi3_keeps_spaces); i++)
        has_all &= wb_index_find(&vocabulary->ids, wb_cstr(phi3_keeps_spaces[i])) != NONE;
    return has_all;
}

/* A mask token stands only in training text, so its spaces do not matter. */
static bool is_treated_otherwise(const wb_json *entry, bool is_phi3) {
    const wb_json *text = wb_json_get(entry, "content");
    if (!text || wb_json_is_text(text, roles[WB_MASK].usual_text) ||
        wb_json_is_text(text, roles[WB_MASK].bert_text))
        return false;
    bool strips_after = wb_json_is(wb_json_get(entry, "rstrip"), WB_JSON_TRUE);
    return strips_after != (is_phi3 && wb_phi3_strips_after(text->text)) ||
           wb_json_is(wb_json_get(entry, "lstrip"), WB_JSON_TRUE) ||
           wb_json_is(wb_json_get(entry, "single_word"), WB_JSON_TRUE);
}

void wb_check_stripping(wb_tokenizer_reader *reader, const wb_model *keys) {
    wb_report *report = reader->request->report;
    const wb_json *added = wb_field(reader->settings, "added_tokens_decoder");
    bool is_phi3 = wb_has_phi3_name(keys);
    if (is_phi3 && !has_phi3_tokens(&reader->vocabulary))
        wb_report_add(report, WB_NOTE_LOSS,
                      "llama.cpp takes this model for Phi-3 by its general.name, and will not load "
                      "it without Phi-3's special tokens: set another name");
    added = added ? added : wb_field(reader->json, "added_tokens");
    for (const wb_json *entry = added ? added->first : NULL; entry; entry = entry->next) {
        if (!is_treated_otherwise(entry, is_phi3))
            continue;
        wb_report_add(report, WB_NOTE_LOSS,
                      "llama.cpp treats the spaces beside added tokens such as '%.*s' otherwise "
                      "than the tokenizer does: text around them may get other tokens",
                      WB_SHOW(wb_json_get(entry, "content")->text));
        return;
    }
}
