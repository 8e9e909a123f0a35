/* A tokenizer's tokens and rules, between its files and its keys. In this folder, a function that
 * takes a wb_reading keeps its failure there. */
#ifndef WB_ARCH_TOKENIZER_VOCABULARY_H
#define WB_ARCH_TOKENIZER_VOCABULARY_H

#include "arch/fields.h"
#include "base/cursor.h"

#define WB_SPACE_MARK "\u2581" /* what SentencePiece writes for a space */
#define WB_NEVER_MERGED (-1e9F)

enum { WB_MAX_TOKENS = 1 << 24 };

typedef enum wb_vocabulary_kind {
    WB_BYTE_LEVEL,    /* BPE over bytes, after a pre-tokenizer */
    WB_SENTENCEPIECE, /* BPE over characters, which merges by the tokens' scores */
    WB_CHARACTER_BPE, /* the same, with a list of merges */
    WB_WORDPIECE,
    WB_UNIGRAM,
    WB_VOCABULARY_KINDS
} wb_vocabulary_kind;

typedef struct wb_kind_info {
    const char *name; /* the value of tokenizer.ggml.model */
    bool has_merges, has_scores, marks_spaces;
} wb_kind_info;

extern const wb_kind_info wb_vocabulary_kinds[WB_VOCABULARY_KINDS];

/* The values of tokenizer.ggml.token_type, which are also SentencePiece's. */
typedef enum wb_token_type {
    WB_TOKEN_NORMAL = 1,
    WB_TOKEN_UNKNOWN,
    WB_TOKEN_CONTROL,
    WB_TOKEN_USER_DEFINED,
    WB_TOKEN_UNUSED,
    WB_TOKEN_BYTE
} wb_token_type;

typedef struct wb_token {
    wb_str text;
    float score;
    uint8_t type;    /* a wb_token_type */
    bool is_literal; /* an added token that is sought before the text is normalized */
} wb_token;

/* It borrows the texts and the merges. Zero-initialise it. */
typedef struct wb_vocabulary {
    wb_vocabulary_kind kind;
    wb_token *tokens; /* by id */
    size_t count;
    wb_index ids;    /* by text */
    wb_value merges; /* an array of "left right" */
    wb_str pre;      /* byte-level: llama.cpp's name for the pre-tokenizer */
    wb_str charsmap; /* Unigram: SentencePiece's table of characters to rewrite */
    bool adds_space, collapses_spaces;
    bool lowercases, strips_accents; /* WordPiece */
} wb_vocabulary;

static inline bool wb_reading_ok(wb_reading *reading) {
    return wb_reading_check(reading) == WB_OK;
}

/* Moves a buffer's bytes into the reading's arena, and empties the buffer. */
wb_str wb_reading_take(wb_reading *reading, wb_buffer *buffer);

/* Makes room for that many tokens, which start with no text and no type. */
bool wb_vocabulary_reserve(wb_reading *reading, wb_vocabulary *vocabulary, size_t count);
void wb_vocabulary_free(wb_vocabulary *vocabulary);
/* Fills `ids`. A text that is repeated finds its highest id. Gives whether none is. */
bool wb_vocabulary_index(wb_reading *reading, wb_vocabulary *vocabulary);
/* The token for a row of the embedding that no text leads to. */
wb_token wb_filler(wb_reading *reading, size_t id);
bool wb_is_filler(const wb_token *token, size_t id);

/* A walk over an array of strings, which must be well formed. */
wb_str wb_next_string(wb_cursor *strings);
/* Packs one merge. */
void wb_put_merge(wb_buffer *merges, wb_str left, wb_str right);
/* The space between a merge's two tokens, or NULL. As in llama.cpp, it is never the first byte. */
const char *wb_merge_gap(wb_str merge);

/* Where the scores decide, any two normal tokens that make a third are a merge. This visits them,
 * best first. The vocabulary must be indexed. */
typedef void wb_merge_visitor(void *user, wb_str left, wb_str right);
void wb_derive_merges(wb_reading *reading, const wb_vocabulary *vocabulary, wb_merge_visitor *visit,
                      void *user);
/* The number of normal tokens that the merges do not build from the token's own text. */
size_t wb_count_unmergeable(wb_reading *reading, const wb_vocabulary *vocabulary, wb_str *example);

#endif
