#include "base/cpu.h"
#include "codec/differences.h"

enum {
    LANES = WB_DIFFERENCE_LANES,
    /* With fewer changes than one in this many, gaps are much faster and hardly longer. */
    SPARSE = 16,
    /* A context with fewer numbers than this does not earn the room that a table takes. */
    OWN_TABLE = 384,
    /* One byte makes at most 15 bits, and a table's shares take under 512 bytes. */
    LONGEST = 2 * WB_DIFFERENCES_MOST + 512 * WB_DIFFERENCE_TABLES,
};

typedef struct encoder {
    wb_differences_header header;
    size_t count; /* of numbers: differences, and gaps if it is sparse */
    uint32_t counts[WB_DIFFERENCE_TABLES][WB_ANS_TOKENS];
    wb_ans_shares shares[WB_DIFFERENCE_TABLES];
    wb_ans_encoder tables[WB_DIFFERENCE_TABLES];
    const wb_ans_encoder *by_context[WB_DIFFERENCE_TABLES];
    uint32_t raw_mask[WB_ANS_TOKENS];
    uint8_t raw_bits[WB_ANS_TOKENS];
    uint16_t symbols[WB_DIFFERENCES_MOST]; /* each number's context, and below that its token */
    uint32_t numbers[WB_DIFFERENCES_MOST];
    uint8_t coded[LONGEST];
} encoder;

size_t wb_differences_encoder_size(void) {
    return sizeof(encoder);
}

bool wb_differences_suit(const wb_encoding *encoding) {
    return encoding->kind == WB_KIND_FLOAT && encoding->block_bytes <= 4;
}

static unsigned mantissa_bits(const wb_encoding *encoding) {
    static const uint8_t bits[WB_ENCODING_COUNT] = {
        [WB_F32] = 23,     [WB_F16] = 10,         [WB_BF16] = 7,         [WB_FP8_E4M3] = 3,
        [WB_FP8_E5M2] = 2, [WB_FP8_E4M3FNUZ] = 3, [WB_FP8_E5M2FNUZ] = 2,
    };
    return bits[encoding->id];
}

/* ---- From values to symbols ----------------------------------------------------------------- */

typedef struct operands {
    const uint8_t *values, *earlier;
    size_t count;
    unsigned width;
} operands;

/* A float's exponent and first bit of mantissa are the class, and vectors can convert to floats.
 * The mask clears the ninth bit from the top, so that rounding cannot carry into those. */
WB_SPECIALIZED uint32_t class_of(uint32_t magnitude) {
    float rounded = (float)(int32_t)(magnitude & ~(magnitude >> 8));
    uint32_t small = -(uint32_t)(magnitude < 2);
    return (magnitude & small) | (((wb_load_u32(&rounded) >> 22) - 2 * 127) & ~small);
}

/* A change of sign is a flag beside the change of magnitude. Counting through zero would cross
 * every tiny float, and take as many raw bits. */
WB_SPECIALIZED void describe_value(encoder *restrict self, size_t place, operands in,
                                   size_t index) {
    uint32_t value = wb_element_load(in.values, index, in.width);
    uint32_t earlier = wb_element_load(in.earlier, index, in.width);
    uint32_t sign = 1U << (8 * in.width - 1);
    int32_t number = ((int32_t)(value & ~sign) - (int32_t)(earlier & ~sign)) >> self->header.shift;
    uint32_t down = (uint32_t)(number >> 31);
    uint32_t flips = ((value ^ earlier) & sign) >> (8 * in.width - 8);
    uint32_t token = class_of((uint32_t)number ^ down) | (down & WB_TOKEN_DOWN) | flips;
    uint32_t context = (earlier >> self->header.context_bit) % WB_DIFFERENCE_CONTEXTS;
    self->symbols[place] = (uint16_t)(context * WB_ANS_TOKENS + token);
    self->numbers[place] = (uint32_t)number;
}

WB_SPECIALIZED void survey(wb_differences_header *out, operands in) {
    uint32_t changes = 0, moved = 1U << (8 * in.width - 1);
    for (size_t i = 0; i < in.count; i++) {
        uint32_t bits =
            wb_element_load(in.values, i, in.width) ^ wb_element_load(in.earlier, i, in.width);
        changes += bits != 0;
        moved |= bits;
    }
    out->values = (uint32_t)in.count;
    out->changes = changes;
    out->is_sparse = changes <= in.count / SPARSE;
    out->shift = (unsigned)__builtin_ctz(moved);
}

/* There must be one, from `index` on. */
WB_SPECIALIZED size_t next_change(operands in, size_t index) {
    size_t at = index * in.width, size = in.count * in.width;
    for (; at + 8 <= size; at += 8) {
        uint64_t bits = wb_load_u64(in.values + at) ^ wb_load_u64(in.earlier + at);
        if (bits)
            return (at + (size_t)__builtin_ctzll(bits) / 8) / in.width;
    }
    while (in.values[at] == in.earlier[at])
        at++;
    return at / in.width;
}

WB_SPECIALIZED void describe_all(encoder *restrict self, operands in) {
    survey(&self->header, in);
    if (!self->header.is_sparse) {
        self->count = in.count;
        for (size_t i = 0; i < in.count; i++)
            describe_value(self, i, in, i);
        return;
    }
    self->count = 2 * (size_t)self->header.changes;
    for (size_t place = 0, start = 0; place < self->count; place += 2) {
        size_t index = next_change(in, start);
        uint32_t gap = (uint32_t)(index - start);
        self->symbols[place] = (uint16_t)(WB_TABLE_OF_GAPS * WB_ANS_TOKENS + class_of(gap));
        self->numbers[place] = gap;
        describe_value(self, place + 1, in, index);
        start = index + 1;
    }
}

/* ---- Tables --------------------------------------------------------------------------------- */

static void count_symbols(encoder *self) {
    memset(self->counts, 0, sizeof self->counts);
    for (size_t i = 0; i < self->count; i++)
        self->counts[self->symbols[i] / WB_ANS_TOKENS][self->symbols[i] % WB_ANS_TOKENS]++;
}

static void pool_rare_contexts(encoder *self) {
    self->header.own = 0;
    for (unsigned context = 0; context < WB_DIFFERENCE_CONTEXTS; context++) {
        uint32_t total = 0;
        for (unsigned token = 0; token < WB_ANS_TOKENS; token++)
            total += self->counts[context][token];
        if (total >= OWN_TABLE)
            self->header.own |= 1U << context;
        else if (total)
            for (unsigned token = 0; token < WB_ANS_TOKENS; token++)
                self->counts[WB_TABLE_OF_REST][token] += self->counts[context][token];
    }
}

static void make_tables(encoder *self) {
    count_symbols(self);
    pool_rare_contexts(self);
    for (unsigned table = 0; table < WB_DIFFERENCE_TABLES; table++) {
        bool exists = wb_differences_has_table(&self->header, table);
        self->by_context[table] = &self->tables[exists ? table : WB_TABLE_OF_REST];
        if (!exists)
            continue;
        wb_ans_apportion(self->counts[table], &self->shares[table]);
        wb_ans_make_encoder(&self->shares[table], &self->tables[table]);
    }
    for (unsigned token = 0; token < WB_ANS_TOKENS; token++) {
        self->raw_bits[token] = (uint8_t)wb_token_raw_bits(token);
        self->raw_mask[token] = (1U << self->raw_bits[token]) - 1;
    }
}

/* ---- The stream, from its end --------------------------------------------------------------- */

WB_SPECIALIZED void put_number(const encoder *self, size_t place, uint32_t *state,
                               wb_bit_writer *out) {
    size_t token = self->symbols[place] % WB_ANS_TOKENS;
    const wb_ans_encoder *table = self->by_context[self->symbols[place] / WB_ANS_TOKENS];
    unsigned count = (*state + table->rules[token].bits) >> 16;
    uint64_t raw = self->numbers[place] & self->raw_mask[token];
    uint64_t bits = raw << count | wb_low_bits(*state, count);
    *state = table->earlier[(int32_t)(*state >> count) + table->rules[token].first];
    wb_bits_put(out, bits, count + self->raw_bits[token]);
}

WB_SPECIALIZED wb_bit_writer put_numbers(encoder *self) {
    wb_bit_writer out = {.start = self->coded + LONGEST};
    uint32_t tail[LANES] = {WB_ANS_STATES, WB_ANS_STATES, WB_ANS_STATES, WB_ANS_STATES};
    size_t left = self->count;
    for (; left % LANES; left--)
        put_number(self, left - 1, &tail[(left - 1) % LANES], &out);
    /* A copy that is indexed by constants alone can stay in registers. */
    uint32_t states[LANES] = {tail[0], tail[1], tail[2], tail[3]};
    for (; left; left -= LANES) {
        put_number(self, left - 1, &states[3], &out);
        put_number(self, left - 2, &states[2], &out);
        put_number(self, left - 3, &states[1], &out);
        put_number(self, left - 4, &states[0], &out);
    }
    for (unsigned lane = LANES; lane--;)
        wb_bits_put(&out, states[lane] - WB_ANS_STATES, WB_ANS_STATE_BITS);
    return out;
}

static wb_str put_head(const encoder *self, wb_bit_writer out) {
    const wb_differences_header *header = &self->header;
    for (unsigned table = WB_DIFFERENCE_TABLES; table--;)
        if (wb_differences_has_table(header, table))
            wb_ans_put_shares(&out, &self->shares[table]);
    if (header->is_sparse)
        wb_bits_put_number(&out, header->changes + 1);
    wb_bits_put(&out, header->own, WB_DIFFERENCE_CONTEXTS);
    wb_bits_put(&out, header->context_bit, 5);
    wb_bits_put(&out, header->shift, 5);
    wb_bits_put(&out, header->is_sparse, 1);
    wb_bits_put_number(&out, header->values);
    const uint8_t *start = wb_bits_finish(&out);
    return (wb_str){(const char *)start, (size_t)(self->coded + LONGEST - start)};
}

WB_SPECIALIZED wb_str encode(encoder *self, operands in) {
    if (in.width == 1)
        describe_all(self, (operands){in.values, in.earlier, in.count, 1});
    else if (in.width == 2)
        describe_all(self, (operands){in.values, in.earlier, in.count, 2});
    else
        describe_all(self, (operands){in.values, in.earlier, in.count, 4});
    make_tables(self);
    return put_head(self, put_numbers(self));
}

#if defined(__x86_64__)
/* The same code, with wider vectors and BMI2's shifts and masks. */
WB_TARGET_AVX2 static wb_str encode_with_avx2(encoder *self, operands in) {
    return encode(self, in);
}
#endif

wb_str wb_differences_encode(const wb_encoding *encoding, const uint8_t *values,
                             const uint8_t *earlier, size_t size, void *scratch) {
    encoder *self = scratch;
    operands in = {values, earlier, size / encoding->block_bytes, encoding->block_bytes};
    self->header.context_bit = mantissa_bits(encoding);
#if defined(__x86_64__)
    if (wb_cpu_tier() != WB_TIER_SCALAR)
        return encode_with_avx2(self, in);
#endif
    return encode(self, in);
}
