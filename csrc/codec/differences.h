/* Codes floats by how far each lies from an earlier one, counted in representable values. Training
 * moves small and large weights by like amounts, so the earlier exponent says much about that
 * count, and chooses the table that codes it. docs/lineage-format.md specifies the bits. */
#ifndef WB_CODEC_DIFFERENCES_H
#define WB_CODEC_DIFFERENCES_H

#include "codec/ans.h"
#include "codec/encoding.h"

enum {
    WB_DIFFERENCES_MOST = 256 << 10, /* bytes of values in one call */
    WB_DIFFERENCES_SPARE = 512,      /* bytes that the decoder may read past the coded ones */
};

/* Whether it is a float of at most four bytes. */
bool wb_differences_suit(const wb_encoding *encoding);

/* The bytes of scratch that each call needs, aligned for any type. */
size_t wb_differences_encoder_size(void);
size_t wb_differences_decoder_size(void);

/* Gives the coded bytes, which lie in the scratch. Noise makes them longer than the values. */
wb_str wb_differences_encode(const wb_encoding *encoding, const uint8_t *values,
                             const uint8_t *earlier, size_t size, void *scratch);

typedef enum wb_differences_outcome {
    WB_DIFFERENCES_DECODED,
    WB_DIFFERENCES_MALFORMED,
    /* The stream did not end where it should. Other earlier values than the encoder's do that. */
    WB_DIFFERENCES_DERAILED,
} wb_differences_outcome;

/* Turns the earlier values, of `width` 1, 2 or 4 bytes, into the new ones. */
wb_differences_outcome wb_differences_decode(wb_str coded, unsigned width, uint8_t *values,
                                             size_t size, void *scratch);

/* ---- What the two sides share --------------------------------------------------------------- */

/* For functions that are compiled once for each width and each instruction set. */
#define WB_SPECIALIZED static inline __attribute__((always_inline))

/* A token is a class of magnitudes in its low six bits, and two flags. */
enum { WB_TOKEN_DOWN = 64, WB_TOKEN_FLIPS = 128 };

enum {
    WB_DIFFERENCE_CONTEXTS = 32, /* the low five bits of an exponent */
    WB_DIFFERENCE_LANES = 4,     /* states that take turns, so that their look-ups overlap */
    /* Tables: one for each context that has its own, one for all the others, and one for gaps. */
    WB_TABLE_OF_REST = WB_DIFFERENCE_CONTEXTS,
    WB_TABLE_OF_GAPS,
    WB_DIFFERENCE_TABLES,
};

typedef struct wb_differences_header {
    uint32_t values;      /* how many there are */
    bool is_sparse;       /* only the values that changed are coded, each after a gap */
    uint32_t changes;     /* how many those are */
    unsigned shift;       /* this many low bits are the same in every value */
    unsigned context_bit; /* where a value's context starts */
    uint32_t own;         /* a bit for each context that has its own table */
} wb_differences_header;

static inline bool wb_differences_has_table(const wb_differences_header *header, unsigned table) {
    if (table < WB_DIFFERENCE_CONTEXTS)
        return header->own >> table & 1;
    return table == WB_TABLE_OF_REST || header->is_sparse;
}

/* A class holds a magnitude's two highest bits. This many lie below them, and are not coded. */
static inline unsigned wb_token_raw_bits(unsigned token) {
    unsigned half = token % WB_TOKEN_DOWN / 2;
    return half ? half - 1 : 0;
}

static inline uint32_t wb_element_load(const uint8_t *values, size_t index, unsigned width) {
    const uint8_t *at = values + index * width;
    return width == 1 ? *at : width == 2 ? wb_load_u16(at) : wb_load_u32(at);
}

#endif
