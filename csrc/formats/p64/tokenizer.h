/* The Q42T tokenizer section, and its GGUF keys. */
#ifndef WB_FORMATS_P64_TOKENIZER_H
#define WB_FORMATS_P64_TOKENIZER_H

#include "formats/p64/layout.h"
#include "model/report.h"

enum { WB_P64_MAX_STOPS = 8 };

typedef struct wb_p64_stops {
    uint32_t count, ids[WB_P64_MAX_STOPS];
} wb_p64_stops;

typedef struct wb_p64_tokenizer {
    wb_str bytes; /* without what follows it in its section; empty if there is no tokenizer */
    uint16_t version, flags;
    uint32_t bos, eos;
    bool add_bos;
    wb_str padding, pre;
    uint32_t token_count, merge_count;
    wb_str tokens, merges; /* length-prefixed strings, two for each merge */
    wb_p64_stops stops;    /* from version 2 on */
    bool is_placeholder;   /* what upstream embeds for a model that has no tokenizer */
} wb_p64_tokenizer;

WB_CHECKED wb_status wb_p64_read_tokenizer(wb_str section, wb_p64_tokenizer *out, wb_error *err);
bool wb_p64_tokenizer_is_utf8(const wb_p64_tokenizer *tokenizer);
/* Adds what the file holds to the model's metadata. */
WB_CHECKED wb_status wb_p64_expose_tokenizer(wb_model *model, const wb_p64_tokenizer *tokenizer,
                                             wb_error *err);

/* Writes the section for the model's metadata. Without tokens there is none, unless `required`. */
WB_CHECKED wb_status wb_p64_put_tokenizer(wb_buffer *out, const wb_model *model, int revision,
                                          bool required, wb_report *report, wb_error *err);
/* Whether that section gives this metadata entry's value back. */
bool wb_p64_tokenizer_holds(const wb_model *model, int revision, wb_str key);

#endif
