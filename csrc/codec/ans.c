#include "codec/ans.h"

/* ---- Shares --------------------------------------------------------------------------------- */

static unsigned largest_share(const wb_ans_shares *shares) {
    unsigned largest = 0;
    for (unsigned token = 1; token < WB_ANS_TOKENS; token++)
        largest = shares->of[token] > shares->of[largest] ? token : largest;
    return largest;
}

void wb_ans_apportion(const uint32_t counts[WB_ANS_TOKENS], wb_ans_shares *out) {
    uint64_t total = 0, common = 0, states = WB_ANS_STATES;
    for (unsigned token = 0; token < WB_ANS_TOKENS; token++)
        total += counts[token];
    /* Tokens too rare to earn a state get one first. The others divide the rest. */
    uint64_t least = wb_max(1, wb_div_up(total, WB_ANS_STATES));
    for (unsigned token = 0; token < WB_ANS_TOKENS; token++) {
        out->of[token] = counts[token] != 0;
        if (counts[token] >= least)
            common += counts[token];
        else
            states -= out->of[token];
    }
    int left = (int)states;
    for (unsigned token = 0; token < WB_ANS_TOKENS; token++) {
        if (counts[token] < least)
            continue;
        out->of[token] = (uint16_t)wb_max(1, (counts[token] * states + common / 2) / common);
        left -= out->of[token];
    }
    /* What rounding left over, or overdrew, matters least to the largest. */
    while (left) {
        uint16_t *share = &out->of[largest_share(out)];
        int most = (*share + 3) / 4;
        int change = left < -most ? -most : left;
        *share = (uint16_t)(*share + change);
        left -= change;
    }
}

/* For each token that has a share: how far it is from the one before, and the share. */
void wb_ans_put_shares(wb_bit_writer *out, const wb_ans_shares *shares) {
    int later = -1;
    for (int token = WB_ANS_TOKENS - 1; token >= 0; token--) {
        if (!shares->of[token])
            continue;
        if (later >= 0)
            wb_bits_put_number(out, (uint32_t)(later - token));
        wb_bits_put_number(out, shares->of[token]);
        later = token;
    }
    wb_bits_put_number(out, (uint32_t)later + 1);
}

bool wb_ans_take_shares(wb_bit_reader *in, wb_ans_shares *out) {
    *out = (wb_ans_shares){0};
    for (uint32_t left = WB_ANS_STATES, end = 0; left;) {
        uint32_t distance = wb_bits_take_number(in);
        uint32_t share = wb_bits_take_number(in);
        end += distance;
        if (!distance || end > WB_ANS_TOKENS || !share || share > left)
            return false;
        out->of[end - 1] = (uint16_t)share;
        left -= share;
    }
    return true;
}

/* ---- Tables --------------------------------------------------------------------------------- */

/* An odd stride visits every state, and this one scatters each token's over the whole range. */
static void deal_states(const wb_ans_shares *shares, uint8_t tokens[WB_ANS_STATES]) {
    enum { STRIDE = 633 };
    unsigned dealt = 0;
    for (unsigned token = 0; token < WB_ANS_TOKENS; token++)
        for (unsigned end = dealt + shares->of[token]; dealt < end; dealt++)
            tokens[dealt * STRIDE % WB_ANS_STATES] = (uint8_t)token;
}

void wb_ans_make_decoder(const wb_ans_shares *shares, wb_ans_entry out[WB_ANS_STATES]) {
    uint8_t tokens[WB_ANS_STATES];
    wb_ans_shares next = *shares;
    deal_states(shares, tokens);
    for (unsigned state = 0; state < WB_ANS_STATES; state++) {
        unsigned number = next.of[tokens[state]]++;
        unsigned bits = WB_ANS_STATE_BITS - wb_top_bit(number);
        out[state] = (wb_ans_entry){(uint16_t)((number << bits) - WB_ANS_STATES), (uint8_t)bits,
                                    tokens[state]};
    }
}

void wb_ans_make_encoder(const wb_ans_shares *shares, wb_ans_encoder *out) {
    uint8_t tokens[WB_ANS_STATES];
    uint16_t places[WB_ANS_TOKENS];
    for (unsigned token = 0, place = 0; token < WB_ANS_TOKENS; token++) {
        unsigned share = shares->of[token];
        if (!share)
            continue;
        /* States below share << most write one bit fewer. */
        unsigned most = WB_ANS_STATE_BITS - wb_top_bit(share);
        out->rules[token].bits = (most << 16) - (share << most);
        out->rules[token].first = (int32_t)place - (int32_t)share;
        places[token] = (uint16_t)place;
        place += share;
    }
    deal_states(shares, tokens);
    for (unsigned state = 0; state < WB_ANS_STATES; state++)
        out->earlier[places[tokens[state]]++] = (uint16_t)(WB_ANS_STATES + state);
}
