/* Tables for tANS, an entropy coder that spends a look-up on each token and, unlike Huffman's code,
 * much less than a bit on a likely one. All tables have the same states, so each token of a stream
 * may use another. There are only integers here, so the bytes are the same everywhere. */
#ifndef WB_CODEC_ANS_H
#define WB_CODEC_ANS_H

#include "codec/bit_stream.h"

enum { WB_ANS_STATE_BITS = 10, WB_ANS_STATES = 1 << WB_ANS_STATE_BITS, WB_ANS_TOKENS = 256 };

/* How many of the states each token has. */
typedef struct wb_ans_shares {
    uint16_t of[WB_ANS_TOKENS];
} wb_ans_shares;

/* Every token that was counted gets at least one. */
void wb_ans_apportion(const uint32_t counts[WB_ANS_TOKENS], wb_ans_shares *out);
void wb_ans_put_shares(wb_bit_writer *out, const wb_ans_shares *shares);
/* False unless they add up to all the states. */
bool wb_ans_take_shares(wb_bit_reader *in, wb_ans_shares *out);

/* A state stands for a token. The next state is `base` plus the stream's next `bits`. */
typedef struct wb_ans_entry {
    uint16_t base;
    uint8_t bits, token;
} wb_ans_entry;

void wb_ans_make_decoder(const wb_ans_shares *shares, wb_ans_entry out[WB_ANS_STATES]);

/* The same backwards. An encoder adds WB_ANS_STATES to its states, and so starts from that. */
typedef struct wb_ans_encoder {
    struct wb_ans_rule {
        uint32_t bits; /* (this + a state) >> 16 is how many of the state's bits are written */
        int32_t first; /* this + the rest of the state is a place in `earlier` */
    } rules[WB_ANS_TOKENS];
    uint16_t earlier[WB_ANS_STATES];
} wb_ans_encoder;

void wb_ans_make_encoder(const wb_ans_shares *shares, wb_ans_encoder *out);

#endif
