/* Streams of bits, lowest first. An entropy coder makes them from the end, and reads them from the
 * start. Both sides move eight bytes at a time, so their buffers need that much to spare. */
#ifndef WB_CODEC_BIT_STREAM_H
#define WB_CODEC_BIT_STREAM_H

#include "base/bytes.h"

static inline uint64_t wb_low_bits(uint64_t value, unsigned count) {
    return value & ((UINT64_C(1) << count) - 1);
}

/* The place of the highest bit that is set, which one must be. */
static inline unsigned wb_top_bit(uint32_t value) {
    return 31 - (unsigned)__builtin_clz(value);
}

typedef struct wb_bit_writer {
    uint8_t *start;   /* of the whole bytes so far */
    uint64_t pending; /* its low `count` bits go before them */
    unsigned count;
} wb_bit_writer;

/* Puts up to 56 bits in front of the others. */
static inline void wb_bits_put(wb_bit_writer *out, uint64_t value, unsigned count) {
    out->pending = out->pending << count | value;
    out->count += count;
    wb_store_u64(out->start - 8, out->pending << (-out->count & 63));
    out->start -= out->count / 8;
    out->count %= 8;
}

/* Elias's code of a positive number: n zeros, a one, and the n bits below the number's highest. */
static inline void wb_bits_put_number(wb_bit_writer *out, uint32_t number) {
    unsigned count = wb_top_bit(number);
    wb_bits_put(out, wb_low_bits(number, count), count);
    wb_bits_put(out, UINT64_C(1) << count, count + 1);
}

/* Fills the first byte with zeros and a one, and gives its address. */
static inline uint8_t *wb_bits_finish(wb_bit_writer *out) {
    unsigned zeros = 7 - out->count;
    wb_bits_put(out, 1U << zeros, zeros + 1);
    return out->start;
}

/* It does not stop at the end: its user asks wb_bits_overran before the spare bytes run out. */
typedef struct wb_bit_reader {
    const uint8_t *data;
    uint64_t position, end; /* in bits */
} wb_bit_reader;

/* Starts after the first one. */
static inline wb_bit_reader wb_bits_open(const uint8_t *data, size_t size) {
    return (wb_bit_reader){data, (uint64_t)__builtin_ctz(data[0] | 0x80) + 1, 8 * size};
}

static inline bool wb_bits_overran(const wb_bit_reader *in) {
    return in->position > in->end;
}

/* At least the next 57 bits. */
static inline uint64_t wb_bits_peek(const wb_bit_reader *in) {
    return wb_load_u64(in->data + in->position / 8) >> in->position % 8;
}

static inline uint32_t wb_bits_take(wb_bit_reader *in, unsigned count) {
    uint64_t bits = wb_bits_peek(in);
    in->position += count;
    return (uint32_t)wb_low_bits(bits, count);
}

/* Gives 0 for a number of over 24 bits, and past the end. */
static inline uint32_t wb_bits_take_number(wb_bit_reader *in) {
    uint32_t head = (uint32_t)wb_low_bits(wb_bits_peek(in), 24);
    if (!head || wb_bits_overran(in))
        return 0;
    unsigned count = (unsigned)__builtin_ctz(head);
    in->position += count + 1;
    return 1U << count | wb_bits_take(in, count);
}

#endif
