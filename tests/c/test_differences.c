/* Differences give back every bit, are the same in each tier, and are safe to decode if damaged. */
#include "codec/differences.h"
#include "guard.h"
#include "hash/hash.h"
#include "tiers.h"

enum { MOST = WB_DIFFERENCES_MOST };

static uint64_t dice = 1;
static uint8_t earlier[MOST], values[MOST];
static guarded input, output, encoding_room, decoding_room;

/* One value in `rarity` moves by up to `reach` bits, above `shift` that stay. */
static void make_values(unsigned width, size_t size, unsigned rarity, unsigned reach,
                        unsigned shift) {
    random_fill(&dice, earlier, size);
    for (size_t i = 0; i < size / width; i++) {
        uint64_t value = wb_element_load(earlier, i, width);
        if (random_next(&dice) % rarity == 0) {
            unsigned bits = (unsigned)(random_next(&dice) % (reach + 1));
            uint64_t step = (wb_low_bits(random_next(&dice), bits) + 1) << shift;
            value += random_next(&dice) % 2 ? step : -step;
        }
        memcpy(values + i * width, &value, width);
    }
}

static wb_str encode(const wb_encoding *encoding, size_t size) {
    return wb_differences_encode(encoding, values, earlier, size, encoding_room.start);
}

/* A copy that has exactly the spare bytes behind it. */
static uint8_t *place(wb_str coded) {
    return memcpy(input.end - WB_DIFFERENCES_SPARE - coded.size, coded.data, coded.size);
}

static wb_differences_outcome decode(const uint8_t *coded, size_t coded_size, unsigned width,
                                     size_t size) {
    uint8_t *out = memcpy(output.end - size, earlier, size);
    return wb_differences_decode((wb_str){(const char *)coded, coded_size}, width, out, size,
                                 decoding_room.start);
}

static void check_round_trip(const wb_encoding *encoding, size_t size) {
    uint32_t first = 0;
    EACH_TIER {
        wb_str coded = encode(encoding, size);
        uint32_t crc = wb_crc32c(0, coded.data, coded.size);
        first = first ? first : crc;
        CHECK(crc == first);
        CHECK(decode(place(coded), coded.size, encoding->block_bytes, size) ==
              WB_DIFFERENCES_DECODED);
        CHECK_THAT(memcmp(output.end - size, values, size) == 0, "%s, %zu", encoding->name, size);
    }
}

static void test_round_trips(const wb_encoding *encoding) {
    unsigned width = encoding->block_bytes;
    const size_t counts[] = {1, 2, 3, 5, 63, 64, 65, 130, 20001};
    const unsigned rarities[] = {1, 3, 40, 1 << 30};
    for (size_t i = 0; i < WB_COUNT(counts); i++) {
        for (size_t j = 0; j < WB_COUNT(rarities); j++) {
            for (unsigned shift = 0; shift < 8 * width; shift += 4 * width - 1) {
                make_values(width, counts[i] * width, rarities[j], 8 * width, shift);
                check_round_trip(encoding, counts[i] * width);
            }
        }
    }
    random_fill(&dice, earlier, MOST);
    random_fill(&dice, values, MOST);
    check_round_trip(encoding, MOST);
}

static void test_damage(const wb_encoding *encoding, unsigned rarity) {
    unsigned width = encoding->block_bytes;
    size_t size = 1000 * width;
    make_values(width, size, rarity, 8 * width, 0);
    wb_str coded = encode(encoding, size);
    for (size_t cut = 0; cut < coded.size; cut += 1 + cut / 16)
        CHECK(decode(place((wb_str){coded.data, cut}), cut, width, size) != WB_DIFFERENCES_DECODED);
    CHECK(decode(place(coded), coded.size, width, size - width) == WB_DIFFERENCES_MALFORMED);
    for (size_t bit = 8; bit < 8 * coded.size; bit += 1 + bit / 64) {
        uint8_t *damaged = place(coded);
        damaged[bit / 8] ^= (uint8_t)(1U << bit % 8);
        (void)decode(damaged, coded.size, width, size); /* it must only stay within its memory */
    }
}

/* However the counts lie, the shares are complete and leave out no token. */
static void test_shares(void) {
    for (unsigned round = 0; round < 300; round++) {
        uint32_t counts[WB_ANS_TOKENS], total = 0;
        wb_ans_shares shares;
        for (unsigned token = 0; token < WB_ANS_TOKENS; token++) {
            unsigned bits = (unsigned)(random_next(&dice) % (1 + round % 18));
            counts[token] = token < round ? (uint32_t)wb_low_bits(random_next(&dice), bits) : 0;
        }
        wb_ans_apportion(counts, &shares);
        for (unsigned token = 0; token < WB_ANS_TOKENS; token++) {
            CHECK(shares.of[token] || !counts[token]);
            total += shares.of[token];
        }
        CHECK(total == WB_ANS_STATES);
    }
}

int main(void) {
    input = guarded_new(3 * (size_t)MOST);
    output = guarded_new(MOST);
    encoding_room = guarded_new(wb_differences_encoder_size());
    decoding_room = guarded_new(wb_differences_decoder_size());
    const wb_encoding_id ids[] = {WB_F32, WB_BF16, WB_FP8_E4M3};
    for (size_t i = 0; i < WB_COUNT(ids); i++) {
        test_round_trips(WB_ENCODING(ids[i]));
        EACH_TIER {
            test_damage(WB_ENCODING(ids[i]), 1);
            test_damage(WB_ENCODING(ids[i]), 40);
        }
    }
    test_shares();
    return 0;
}
