/* GGUF's tokenizer keys, group by group, from a folder's files and back. */
#ifndef WB_ARCH_TOKENIZER_KEYS_H
#define WB_ARCH_TOKENIZER_KEYS_H

#include "arch/tokenizer/files.h"
#include "arch/tokenizer/reader.h"
#include "model/value.h"

#define WB_GGML "tokenizer.ggml."
#define WB_TOKENS_KEY WB_GGML "tokens"
#define WB_KIND_KEY WB_GGML "model"
#define WB_NO_VOCABULARY "none"
#define WB_HK_STOPS_KEY "tokenizer.hk.eog_ids"
#define WB_PRE_KEY WB_GGML "pre"

/* Every key that the files can state. */
wb_name_test wb_is_tokenizer_key;

static inline const wb_value *wb_key(const wb_model *model, const char *key) {
    return wb_model_lookup(model, WB_METADATA, wb_cstr(key));
}

static inline void wb_put_key(wb_reading *reading, wb_model *model, const char *key,
                              wb_value value) {
    wb_put_entry(reading, model, WB_METADATA, wb_cstr(key), value);
}

static inline void wb_put_flag(wb_reading *reading, wb_model *model, const char *key, bool truth) {
    wb_put_key(reading, model, key, wb_value_from_int(WB_TYPE_BOOL, truth));
}

/* 0 if the model has no list of tokens. */
static inline size_t wb_token_count(const wb_model *keys) {
    const wb_value *tokens = wb_key(keys, WB_TOKENS_KEY);
    return tokens && tokens->type == WB_TYPE_ARRAY ? tokens->count : 0;
}

/* What a model's files state, as far as they can be read. */
typedef struct wb_stated {
    wb_model *keys;      /* for the caller to release */
    wb_error why;        /* the vocabulary could not be converted, and has no keys */
    size_t without_rows; /* added tokens that lie beyond the embedding */
} wb_stated;

bool wb_read_stated(wb_reading *reading, const wb_tokenizer_request *request, wb_stated *out);
/* Whether `keys` has one that passes the test and that `stated` does not have alike. */
bool wb_keys_differ(const wb_model *keys, const wb_model *stated, wb_name_test *test);
/* Whether the embedding has changed size since the keys were set. The files are the newer then. */
bool wb_keys_are_outgrown(const wb_tokenizer_request *request);

/* ---- The vocabulary ------------------------------------------------------------------------- */

wb_name_test wb_is_vocabulary_key; /* but not the pre-tokenizer's name */
void wb_vocabulary_to_keys(wb_reading *reading, const wb_vocabulary *vocabulary, wb_model *keys);
/* Indexes it too, with the tokens spelled as in a folder's files. The caller frees it. */
bool wb_vocabulary_of_keys(wb_reading *reading, const wb_model *keys, wb_vocabulary *out);

/* ---- Special tokens ------------------------------------------------------------------------- */

typedef enum wb_special { WB_BOS, WB_EOS, WB_UNK, WB_SEP, WB_PAD, WB_MASK, WB_SPECIALS } wb_special;

typedef struct wb_specials {
    size_t ids[WB_SPECIALS]; /* or WB_ABSENT */
    bool adds_bos, adds_eos; /* around each text */
    bool adds_sep;           /* between the texts of a pair */
} wb_specials;

/* Sets the vocabulary's keys first, since a role may change a token's type. */
void wb_specials_to_keys(wb_tokenizer_reader *reader, wb_model *keys);
wb_specials wb_specials_of_keys(wb_reading *reading, const wb_model *keys,
                                const wb_vocabulary *vocabulary);
/* The key of tokenizer_config.json that names this token, or NULL if the kind has none. */
const char *wb_special_setting(wb_special special, wb_vocabulary_kind kind);
/* llama.cpp knows Phi-3 by its name, and then drops the spaces after most added tokens. */
bool wb_has_phi3_name(const wb_model *keys);
bool wb_phi3_strips_after(wb_str token);
/* Notes the added tokens whose spaces llama.cpp will treat otherwise, under the name in `keys`. */
void wb_check_stripping(wb_tokenizer_reader *reader, const wb_model *keys);

/* ---- tokenizer.json ------------------------------------------------------------------------- */

/* request->from has the keys. */
void wb_put_tokenizer_json(wb_reading *reading, wb_buffer *out, const wb_tokenizer_request *request,
                           const wb_vocabulary *vocabulary, const wb_specials *specials);
const wb_json *wb_post_processor(wb_reading *reading, const wb_vocabulary *vocabulary,
                                 const wb_specials *specials);

/* ---- Chat templates ------------------------------------------------------------------------- */

wb_name_test wb_is_template_key; /* also the list of their names */
void wb_templates_to_keys(wb_reading *reading, const wb_model *files, wb_model *keys);
bool wb_same_templates(const wb_model *a, const wb_model *b);
/* Replaces all that `to` has, in the form that it has them. */
void wb_templates_to_files(wb_reading *reading, const wb_model *keys, wb_model *to);

/* ---- Stop tokens and sampling --------------------------------------------------------------- */

enum { WB_STOP_KEYS = 3, WB_STOPS_SHOWN = 8 };

/* The first distinct ids. Zero-initialise it. */
typedef struct wb_stops {
    size_t ids[WB_STOP_KEYS + WB_STOPS_SHOWN], count;
} wb_stops;

void wb_add_stop(wb_stops *stops, size_t id);
/* Adds the id or ids that a config has under `key`, as far as they are below `limit`. */
void wb_add_configured(wb_stops *stops, wb_fields config, const char *key, size_t limit);
/* Those that the keys name, HK's own list included. */
wb_stops wb_stops_of_keys(const wb_model *keys);
/* Notes the ones that llama.cpp will not stop at. */
void wb_stops_to_keys(wb_reading *reading, const wb_stops *stops, wb_model *keys,
                      wb_report *report);
/* `stated` is what the files of `to` said before, or NULL if it had no tokenizer. */
void wb_stops_to_files(wb_reading *reading, const wb_model *keys, const wb_model *stated,
                       wb_model *to);
/* Makes it the eos of config.json, and unless `only_config` the first of generation's stops. */
void wb_put_stop_first(wb_reading *reading, wb_model *to, size_t id, bool only_config);
/* Sets a token's id in each config of `to` that has the key. */
void wb_replace_configured(wb_reading *reading, wb_model *to, const char *key, size_t id);

wb_name_test wb_is_sampling_key;
void wb_sampling_to_keys(wb_fields generation, wb_model *keys, wb_report *report);
/* A copy of generation_config.json to edit. A new one starts with the ids of config.json, which
 * it will hide. */
wb_json *wb_edit_generation(wb_reading *reading, const wb_model *model);
void wb_sampling_to_files(wb_reading *reading, const wb_model *keys, wb_model *to);

#endif
