/* The ways of splitting text before byte-level BPE that llama.cpp knows by name. */
#ifndef WB_ARCH_TOKENIZER_PRE_TOKENIZERS_H
#define WB_ARCH_TOKENIZER_PRE_TOKENIZERS_H

#include "arch/fields.h"

#define WB_HK_PATTERNS_KEY "tokenizer.hk.pre_regex"

enum { WB_MAX_SPLITS = 6 };

typedef struct wb_pre_tokenizer {
    const char *name;
    const char *const *aliases;          /* other names for the same, then NULL */
    const char *patterns[WB_MAX_SPLITS]; /* each splits the pieces that the one before it left */
    size_t late;      /* how many of the last patterns see the characters that stand for bytes */
    bool takes_whole; /* a piece that is a token is not merged: tokenizer.json's ignore_merges */
    bool adds_bos;    /* unless the keys say otherwise */
    bool composes;    /* its tokenizers bring text to NFC */
} wb_pre_tokenizer;

/* What a file says of its pre-tokenizer, in the terms of the table. Zero-initialise it. */
typedef struct wb_splitting {
    wb_str patterns[WB_MAX_SPLITS];
    size_t count, late;
    bool takes_whole;
    bool is_foreign; /* it has a step that no pattern describes, or too many */
} wb_splitting;

void wb_splitting_add(wb_splitting *splitting, wb_str pattern);
/* `steps` is a list of the steps of tokenizer.json's pre_tokenizer. */
wb_splitting wb_splitting_of_steps(wb_fields stage, const wb_json *steps);
/* The row with these patterns, or NULL. It differs in `takes_whole` only if every such row does. */
const wb_pre_tokenizer *wb_recognise_splitting(const wb_splitting *splitting);
/* The same for the patterns that HK's own converter stores in place of a name. */
const wb_pre_tokenizer *wb_pre_tokenizer_of_patterns(wb_reading *reading, const wb_model *keys);
/* The row of a name or an alias, or NULL. */
const wb_pre_tokenizer *wb_pre_tokenizer_named(wb_str name);
bool wb_pre_tokenizers_split_alike(const wb_pre_tokenizer *a, const wb_pre_tokenizer *b);
/* The rows' names, for a message. */
const char *wb_pre_tokenizer_names(wb_reading *reading);
/* Fails, asking for a name. `found` is shown. */
void wb_refuse_splitting(wb_reading *reading, const char *where, const wb_json *found);
/* Notes a loss if llama.cpp has no such name. */
void wb_check_pre_tokenizer_name(wb_str name, wb_report *report);
/* Writes the pre_tokenizer of a tokenizer.json. */
void wb_put_pre_tokenizer(wb_buffer *out, const wb_pre_tokenizer *row);

#endif
