#include "base/cpu.h"
#include "codec/differences.h"

enum {
    LANES = WB_DIFFERENCE_LANES,
    STRETCH = 64, /* values between two looks at the end of the stream */
};

_Static_assert((WB_ANS_STATE_BITS + 30) * STRETCH / 8 + 16 <= WB_DIFFERENCES_SPARE,
               "a stretch must not read beyond the spare bytes");

typedef struct decoder {
    wb_differences_header header;
    wb_bit_reader in;
    uint32_t states[LANES];
    const wb_ans_entry *by_context[WB_DIFFERENCE_CONTEXTS];
    /* By token: the lowest number that it stands for, and the raw bits that are added to that. */
    uint32_t lowest[WB_ANS_TOKENS], raw_mask[WB_ANS_TOKENS];
    uint8_t raw_bits[WB_ANS_TOKENS];
    wb_ans_entry tables[WB_DIFFERENCE_TABLES][WB_ANS_STATES];
} decoder;

size_t wb_differences_decoder_size(void) {
    return sizeof(decoder);
}

static bool take_header(wb_bit_reader *in, unsigned width, size_t count,
                        wb_differences_header *out) {
    out->values = wb_bits_take_number(in);
    out->is_sparse = wb_bits_take(in, 1);
    out->shift = wb_bits_take(in, 5);
    out->context_bit = wb_bits_take(in, 5);
    out->own = wb_bits_take(in, WB_DIFFERENCE_CONTEXTS);
    out->changes = out->is_sparse ? wb_bits_take_number(in) - 1 : 0;
    return out->values == count && out->changes <= count && out->shift < 8 * width;
}

static bool take_tables(decoder *self) {
    for (unsigned table = 0; table < WB_DIFFERENCE_TABLES; table++) {
        wb_ans_shares shares;
        if (!wb_differences_has_table(&self->header, table))
            continue;
        if (!wb_ans_take_shares(&self->in, &shares))
            return false;
        wb_ans_make_decoder(&shares, self->tables[table]);
    }
    for (unsigned context = 0; context < WB_DIFFERENCE_CONTEXTS; context++) {
        bool has_own = wb_differences_has_table(&self->header, context);
        self->by_context[context] = self->tables[has_own ? context : WB_TABLE_OF_REST];
    }
    return true;
}

/* Adding the sign bit flips it, so every token is just a range of numbers to add. */
static void describe_tokens(decoder *self, unsigned width) {
    uint32_t sign = 1U << (8 * width - 1 - self->header.shift);
    for (unsigned token = 0; token < WB_ANS_TOKENS; token++) {
        unsigned bits = wb_token_raw_bits(token);
        uint32_t mask = (1U << bits) - 1;
        uint32_t magnitude = (token % WB_TOKEN_DOWN - 2 * bits) << bits;
        uint32_t lowest = token & WB_TOKEN_DOWN ? ~(magnitude | mask) : magnitude;
        self->lowest[token] = lowest + (token & WB_TOKEN_FLIPS ? sign : 0);
        self->raw_mask[token] = mask;
        self->raw_bits[token] = (uint8_t)bits;
    }
}

WB_SPECIALIZED uint32_t take_number(const decoder *self, wb_bit_reader *in,
                                    const wb_ans_entry *table, uint32_t *state) {
    const wb_ans_entry *entry = &table[*state];
    unsigned count = entry->bits;
    size_t token = entry->token;
    uint64_t bits = wb_bits_peek(in);
    in->position += count + self->raw_bits[token];
    *state = entry->base + (uint32_t)wb_low_bits(bits, count);
    return self->lowest[token] + ((uint32_t)(bits >> count) & self->raw_mask[token]);
}

WB_SPECIALIZED void move_value(const decoder *restrict self, wb_bit_reader *in, uint32_t *state,
                               uint8_t *restrict values, size_t index, unsigned width) {
    uint32_t value = wb_element_load(values, index, width);
    unsigned context = (value >> self->header.context_bit) % WB_DIFFERENCE_CONTEXTS;
    value += take_number(self, in, self->by_context[context], state) << self->header.shift;
    memcpy(values + index * width, &value, width);
}

WB_SPECIALIZED void move_all(decoder *restrict self, uint8_t *restrict values, size_t count,
                             unsigned width) {
    /* Copies, which can stay in registers. */
    wb_bit_reader in = self->in;
    uint32_t states[LANES];
    memcpy(states, self->states, sizeof states);
    size_t i = 0;
    while (i + STRETCH <= count && !wb_bits_overran(&in)) {
        for (size_t end = i + STRETCH; i < end; i += LANES) {
            move_value(self, &in, &states[0], values, i, width);
            move_value(self, &in, &states[1], values, i + 1, width);
            move_value(self, &in, &states[2], values, i + 2, width);
            move_value(self, &in, &states[3], values, i + 3, width);
        }
    }
    self->in = in;
    memcpy(self->states, states, sizeof states);
    for (; i < count && !wb_bits_overran(&self->in); i++)
        move_value(self, &self->in, &self->states[i % LANES], values, i, width);
}

WB_SPECIALIZED void move_all_of_width(decoder *self, uint8_t *values, size_t count,
                                      unsigned width) {
    if (width == 1)
        move_all(self, values, count, 1);
    else if (width == 2)
        move_all(self, values, count, 2);
    else
        move_all(self, values, count, 4);
}

#if defined(__x86_64__)
/* The same code, with BMI2's shifts and masks. */
WB_TARGET_AVX2 static void move_all_with_bmi(decoder *self, uint8_t *values, size_t count,
                                             unsigned width) {
    move_all_of_width(self, values, count, width);
}
#endif

static void move_dense(decoder *self, uint8_t *values, size_t count, unsigned width) {
#if defined(__x86_64__)
    if (wb_cpu_tier() != WB_TIER_SCALAR) {
        move_all_with_bmi(self, values, count, width);
        return;
    }
#endif
    move_all_of_width(self, values, count, width);
}

static bool move_sparse(decoder *self, uint8_t *values, size_t count, unsigned width) {
    const wb_ans_entry *gaps = self->tables[WB_TABLE_OF_GAPS];
    for (size_t i = 0, index = 0; i < self->header.changes; i++, index++) {
        uint32_t *states = &self->states[2 * i % LANES];
        index += take_number(self, &self->in, gaps, &states[0]);
        if (index >= count || wb_bits_overran(&self->in))
            return false;
        move_value(self, &self->in, &states[1], values, index, width);
    }
    return true;
}

static bool has_ended(const decoder *self) {
    for (unsigned lane = 0; lane < LANES; lane++)
        if (self->states[lane])
            return false;
    return self->in.position == self->in.end;
}

wb_differences_outcome wb_differences_decode(wb_str coded, unsigned width, uint8_t *values,
                                             size_t size, void *scratch) {
    decoder *self = scratch;
    size_t count = size / width;
    self->in = wb_bits_open((const uint8_t *)coded.data, coded.size);
    if (!take_header(&self->in, width, count, &self->header) || !take_tables(self))
        return WB_DIFFERENCES_MALFORMED;
    describe_tokens(self, width);
    for (unsigned lane = 0; lane < LANES; lane++)
        self->states[lane] = wb_bits_take(&self->in, WB_ANS_STATE_BITS);
    if (!self->header.is_sparse)
        move_dense(self, values, count, width);
    else if (!move_sparse(self, values, count, width))
        return WB_DIFFERENCES_DERAILED;
    return has_ended(self) ? WB_DIFFERENCES_DECODED : WB_DIFFERENCES_DERAILED;
}
