/* Every tier that this processor supports against the scalar decoders, which the interop tests
 * hold against ggml. Results must match bit for bit, except that where arithmetic on a non-finite
 * scale makes a NaN, any NaN will do: its sign and payload depend on the order of the operands. */
#include <math.h>
#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

#include "base/cpu.h"
#include "check.h"
#include "codec/decode.h"
#include "codec/half.h"
#include "guard.h"
#include "tiers.h"

enum { MAX_VALUES = 1 << 16, ROOM = 8 * MAX_VALUES, MARKER = 0xA5, MARGIN = 128 };

static uint64_t seed = 1;

/* ROOM bytes between two pages that fault. */
static uint8_t *input_room, *scale_room, *output_room;
static float expected[MAX_VALUES];

typedef enum placement { AT_END, AT_START, ODD, ON_A_FLOAT, AS_MALLOC, PLACEMENTS } placement;

static uint8_t *place(uint8_t *room, size_t size, placement where) {
    if (where == AT_END)
        return room + ROOM - size;
    if (where == AT_START)
        return room;
    if (where == AS_MALLOC)
        return room + MARGIN + 16;
    return room + MARGIN + (where == ODD ? random_next(&seed) % 64 | 1 : random_next(&seed) & 60);
}

/* Random bytes, in which every other pair is an awkward f16 when `awkward` is set. That reaches
 * the scales wherever a layout keeps them, and makes awkward f32 and one-byte scales too. */
static void fill_input(uint8_t *in, size_t size, bool awkward) {
    static const uint16_t halves[] = {0x0000, 0x8000, 0x0001, 0x83FF, 0x0400, 0x7BFF, 0xFBFF,
                                      0x7C00, 0xFC00, 0x7E00, 0x7C01, 0xFFFF, 0x7F80, 0xFF80,
                                      0x7F7F, 0x0080, 0x0102, 0x0000, 0x0000};
    random_fill(&seed, in, size);
    for (size_t i = 0; awkward && i + 2 <= size; i += 2)
        if (random_next(&seed) & 1)
            wb_store_u16(in + i, halves[random_next(&seed) % WB_COUNT(halves)]);
}

/* One call's output, with marked margins as far as the room allows. */
typedef struct output {
    const wb_encoding *as;
    size_t count;
    uint8_t *before, *start, *end, *after;
} output;

static output marked_output(const wb_encoding *as, size_t count, placement where) {
    size_t size = count * as->block_bytes;
    uint8_t *start = place(output_room, size, where), *end = start + size;
    output out = {as,    count, where == AT_START ? start : start - MARGIN,
                  start, end,   where == AT_END ? end : end + MARGIN};
    memset(out.before, MARKER, (size_t)(out.after - out.before));
    return out;
}

static uint32_t narrowed(const wb_encoding *as, float value) {
    return as->id == WB_F32   ? wb_f32_bits(value)
           : as->id == WB_F16 ? wb_f32_to_f16(value)
                              : wb_f32_to_bf16(value);
}

static bool is_nan(const wb_encoding *as, uint32_t bits) {
    return (bits & ~narrowed(as, -0.0f)) > narrowed(as, INFINITY);
}

static void check_output(const output *out, const wb_encoding *from) {
    const wb_encoding *as = out->as;
    for (size_t i = 0; i < out->count; i++) {
        uint32_t found = 0, wanted = narrowed(as, expected[i]);
        memcpy(&found, out->start + i * as->block_bytes, as->block_bytes);
        bool any_nan = !wb_encoding_is_dense(from) && is_nan(as, wanted);
        CHECK_THAT(any_nan ? is_nan(as, found) : found == wanted,
                   "%s: %s as %s: value %zu of %zu is %#x, not %#x", wb_isa(), from->name, as->name,
                   i, out->count, found, wanted);
    }
    for (const uint8_t *byte = out->before; byte < out->start; byte++)
        CHECK_THAT(*byte == MARKER, "%s: %s wrote before its output", wb_isa(), from->name);
    for (const uint8_t *byte = out->end; byte < out->after; byte++)
        CHECK_THAT(*byte == MARKER, "%s: %s wrote past its output", wb_isa(), from->name);
}

static void check_decode(wb_tier tier, const wb_encoding *from, const uint8_t *in, size_t blocks,
                         placement where) {
    static const wb_encoding_id targets[] = {WB_F32, WB_F16, WB_BF16};
    wb_cpu_use(WB_TIER_SCALAR);
    wb_decode(from, in, blocks, WB_ENCODING(WB_F32), expected, false);
    wb_cpu_use(tier);
    for (size_t i = 0; i < 2 * WB_COUNT(targets); i++) {
        output out =
            marked_output(WB_ENCODING(targets[i / 2]), blocks * from->block_elements, where);
        wb_decode(from, in, blocks, out.as, out.start, i % 2);
        if (from == out.as)
            CHECK(memcmp(in, out.start, blocks * from->block_bytes) == 0);
        else
            check_output(&out, from);
    }
}

/* Every count that an unrolled loop could leave over, then some that span several tiles. */
static size_t count_for_round(size_t round, size_t short_rounds, size_t values_each) {
    return round < short_rounds ? round : (1000 + random_next(&seed) % 4000) / values_each;
}

static void test_encoding(wb_tier tier, const wb_encoding *from) {
    size_t short_rounds = from->block_elements == 1 ? 70 : from->block_elements < 256 ? 18 : 4;
    for (size_t round = 0; round < short_rounds + 4; round++) {
        for (placement where = 0; where < PLACEMENTS; where++) {
            size_t blocks = count_for_round(round, short_rounds, from->block_elements);
            uint8_t *in = place(input_room, blocks * from->block_bytes, where);
            fill_input(in, blocks * from->block_bytes, round % 2);
            check_decode(tier, from, in, blocks, where);
        }
    }
}

static void test_every_bit_pattern(wb_tier tier, const wb_encoding *from) {
    size_t count = (size_t)1 << 8 * from->block_bytes;
    for (size_t i = 0; i < count; i++)
        memcpy(input_room + i * from->block_bytes, &i, from->block_bytes);
    check_decode(tier, from, input_room, count, AT_END);
}

/* The groups' values are in `expected`. */
static void check_narrowed_groups(wb_encoding_id id, wb_groups groups, placement where) {
    for (size_t i = 0; i < 4; i++) {
        const wb_encoding *as = WB_ENCODING(i / 2 ? WB_BF16 : WB_F16);
        if (!wb_can_narrow_groups(id, as))
            continue;
        output out = marked_output(as, groups.count * groups.size, where);
        wb_narrow_groups(id, groups, as, out.start, i % 2);
        check_output(&out, WB_ENCODING(id));
    }
}

static void check_scaled(wb_tier tier, wb_encoding_id id, size_t per_byte, size_t group_bytes,
                         placement where) {
    size_t groups = random_next(&seed) % 12, group_size = group_bytes * per_byte;
    uint8_t *codes = place(input_room, groups * group_bytes, where);
    uint8_t *scales = place(scale_room, groups * sizeof(float), where);
    fill_input(codes, groups * group_bytes, false);
    fill_input(scales, groups * sizeof(float), true);
    wb_cpu_use(WB_TIER_SCALAR);
    wb_decode_scaled(id, codes, scales, group_size, groups, expected);
    wb_cpu_use(tier);
    output out =
        marked_output(WB_ENCODING(WB_F32), groups * group_size, where == ODD ? ON_A_FLOAT : where);
    wb_decode_scaled(id, codes, scales, group_size, groups, (float *)(void *)out.start);
    check_output(&out, WB_ENCODING(id));
    if (group_size % 16 == 0)
        check_narrowed_groups(id, (wb_groups){codes, scales, group_size, groups}, where);
}

static void check_trits(wb_tier tier, size_t byte_count, placement where) {
    uint8_t *in = place(input_room, byte_count, where), scale[sizeof(float)];
    fill_input(in, byte_count, false);
    fill_input(scale, sizeof scale, true);
    wb_cpu_use(WB_TIER_SCALAR);
    wb_decode_trits(in, byte_count, wb_load_f32(scale), expected);
    wb_cpu_use(tier);
    output out =
        marked_output(WB_ENCODING(WB_F32), 5 * byte_count, where == ODD ? ON_A_FLOAT : where);
    wb_decode_trits(in, byte_count, wb_load_f32(scale), (float *)(void *)out.start);
    check_output(&out, WB_ENCODING(WB_TERNARY));
    if (byte_count % 16 == 0)
        check_narrowed_groups(WB_TERNARY, (wb_groups){in, scale, 5 * byte_count, 1}, where);
}

static void test_tier(wb_tier tier) {
    for (const wb_encoding *from = wb_encodings; from < wb_encodings + WB_ENCODING_COUNT; from++) {
        if (!wb_can_decode(from))
            continue;
        test_encoding(tier, from);
        if (from->block_bytes <= 2)
            test_every_bit_pattern(tier, from);
    }
    for (size_t bytes = 1; bytes <= 130; bytes++) {
        for (placement where = 0; where < PLACEMENTS; where++) {
            check_scaled(tier, WB_DQ4, 2, bytes, where);
            check_scaled(tier, WB_DQ8, 1, bytes, where);
            check_scaled(tier, WB_DQT, 4, bytes, where);
            check_trits(tier, bytes - 1, where);
        }
    }
}

/* Between each finite 16-bit float and the next: the midpoint goes to the even one, and the floats
 * on either side of it to the nearer one. */
static void test_rounding(wb_tier tier, const wb_encoding *as, float (*widen)(uint16_t)) {
    wb_cpu_use(tier);
    for (uint32_t low = 0; low < narrowed(as, INFINITY); low++) {
        float above = widen((uint16_t)(low + 1)), value = widen((uint16_t)low);
        float gap = isinf(above) ? value - widen((uint16_t)(low - 1)) : above - value;
        float middle = value + gap / 2, in[32];
        const float cases[4] = {value, nextafterf(middle, 0), middle, nextafterf(middle, INFINITY)};
        const uint32_t wanted[4] = {low, low, low + low % 2, low + 1};
        uint16_t out[32];
        for (size_t i = 0; i < 32; i++)
            in[i] = i & 4 ? -cases[i % 4] : cases[i % 4];
        wb_decode(WB_ENCODING(WB_F32), in, 32, as, out, false);
        for (size_t i = 0; i < 32; i++)
            CHECK_THAT(out[i] == (wanted[i % 4] | (i & 4 ? 0x8000 : 0)), "%s: %a as %s is %#x",
                       wb_isa(), (double)in[i], as->name, out[i]);
    }
}

/* torch.set_flush_denormal sets this mode, which must not change what is stored as bf16. */
static void test_subnormals_where_they_read_as_zeros(void) {
#if defined(__x86_64__)
    enum { READ_AS_ZEROS = 0x40, COUNT = 64 };
    uint32_t in[COUNT];
    uint16_t out[COUNT];
    for (uint32_t i = 0; i < COUNT; i++)
        in[i] = i << 16;
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | READ_AS_ZEROS);
    wb_decode(WB_ENCODING(WB_F32), in, COUNT, WB_ENCODING(WB_BF16), out, false);
    _mm_setcsr(mode);
    for (uint32_t i = 0; i < COUNT; i++)
        CHECK(out[i] == i);
#endif
}

int main(void) {
    input_room = guarded_new(ROOM).start;
    scale_room = guarded_new(ROOM).start;
    output_room = guarded_new(ROOM).start;
    EACH_TIER {
        test_rounding(tier, WB_ENCODING(WB_F16), wb_f16_to_f32);
        test_rounding(tier, WB_ENCODING(WB_BF16), wb_bf16_to_f32);
        test_subnormals_where_they_read_as_zeros();
        test_tier(tier);
    }
    return 0;
}
