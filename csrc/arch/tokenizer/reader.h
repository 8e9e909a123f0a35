/* Reading a folder's tokenizer files. Each kind of file lists its tokens, and then they all take
 * their places in one vocabulary. */
#ifndef WB_ARCH_TOKENIZER_READER_H
#define WB_ARCH_TOKENIZER_READER_H

#include "arch/tokenizer/pre_tokenizers.h"
#include "arch/tokenizer/tokenizer.h"
#include "arch/tokenizer/vocabulary.h"

typedef struct wb_listed_token {
    wb_token token;
    uint32_t id;
    bool is_added; /* it lies over the token of that id, if there is one */
} wb_listed_token;

typedef struct wb_tokenizer_reader {
    wb_reading *reading;
    const wb_tokenizer_request *request;
    bool accepts_any_splitting; /* an unknown pre-tokenizer gets no name, instead of a refusal */
    wb_fields json;             /* tokenizer.json */
    wb_fields settings;         /* tokenizer_config.json */
    wb_fields config, generation, family;

    const char *where;   /* for messages: the file of the tokens */
    wb_buffer listed;    /* of wb_listed_token */
    wb_buffer merges;    /* packed as vocabulary.merges holds them */
    size_t without_rows; /* added tokens that were left out */
    wb_splitting splitting;
    wb_vocabulary vocabulary;
} wb_tokenizer_reader;

/* Reads the JSON files. Whatever happens, the reader must be closed. */
void wb_reader_open(wb_tokenizer_reader *reader);
void wb_reader_close(wb_tokenizer_reader *reader);
/* Fills the vocabulary. False after a failure, and if no file holds one. */
bool wb_read_vocabulary(wb_tokenizer_reader *reader);
/* Gives the tokens the types and spellings that llama.cpp expects. Do it after the last search. */
void wb_respell_vocabulary(wb_tokenizer_reader *reader);

/* ---- For the kinds of file ------------------------------------------------------------------ */

void wb_list_token(wb_tokenizer_reader *reader, uint64_t id, wb_token token);
size_t wb_listed_count(const wb_tokenizer_reader *reader);
/* Puts the listed tokens and the added ones in their places, one for each row of the embedding. */
void wb_place_tokens(wb_tokenizer_reader *reader);
/* One entry of a JSON vocabulary: a token with its id, or a pair of a token and its score. */
void wb_list_json_token(wb_tokenizer_reader *reader, const wb_json *entry);
/* A merge as one string or as a pair. */
void wb_list_merge(wb_tokenizer_reader *reader, const wb_json *merge);
/* Names the pre-tokenizer that reader->splitting describes. `found` is for the refusal. */
void wb_name_splitting(wb_tokenizer_reader *reader, const wb_json *found);
void wb_note_rewriting(const wb_tokenizer_reader *reader);
void wb_note_spacing(const wb_tokenizer_reader *reader);
void wb_refuse_tokenizer(wb_tokenizer_reader *reader, const char *what);

/* The steps of a stage of tokenizer.json as one list. `key` is where a Sequence holds them. */
const wb_json *wb_stage_steps(wb_fields stage, const char *key);
/* Reads tokenizer.json, and lists its tokens and merges. */
void wb_load_tokenizer_json(wb_tokenizer_reader *reader);
/* Whether tokenizer.json has a SentencePiece model's pieces, which that model states better. */
bool wb_json_derives_from_sentencepiece(const wb_tokenizer_reader *reader);
/* Whether it adds a space only before the first text, or only where there is none. */
bool wb_json_adds_space_sparingly(const wb_tokenizer_reader *reader);
void wb_read_tokenizer_json(wb_tokenizer_reader *reader);
/* Whether tokenizer.json, which transformers prefers, has listed a token that the model lacks. */
bool wb_sentencepiece_is_outgrown(const wb_tokenizer_reader *reader, wb_str bytes);
void wb_read_sentencepiece(wb_tokenizer_reader *reader, wb_str bytes);
void wb_read_tekken(wb_tokenizer_reader *reader);

#endif
