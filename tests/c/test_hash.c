/* The hashes give known answers, and every variant equals the portable one. */
#include <pthread.h>

#include "base/bytes.h"
#include "base/cpu.h"
#include "guard.h"
#include "hash/hash.h"

bool real_cpu_has(unsigned feature) __asm__("__real_wb_cpu_has");
bool wrapped_cpu_has(unsigned feature) __asm__("__wrap_wb_cpu_has");

static bool hide_features;

bool wrapped_cpu_has(unsigned feature) {
    return !hide_features && real_cpu_has(feature);
}

typedef struct hashes {
    uint32_t crc32c, crc32;
    uint8_t sha256[WB_SHA256_SIZE];
} hashes;

static hashes hash_in_pieces(const uint8_t *data, size_t size, size_t piece) {
    hashes result = {0};
    wb_sha256 sha;
    wb_sha256_start(&sha);
    for (size_t at = 0; at < size; at += piece) {
        size_t taken = wb_min(piece, size - at);
        result.crc32c = wb_crc32c(result.crc32c, data + at, taken);
        result.crc32 = wb_crc32(result.crc32, data + at, taken);
        wb_sha256_add(&sha, data + at, taken);
    }
    wb_sha256_finish(&sha, result.sha256);
    return result;
}

/* CRC-32 from zlib, SHA-256 from OpenSSL, CRC-32C from its bit-by-bit definition. */
static const struct answer {
    const char *text;
    size_t repeats;
    uint32_t crc32c, crc32;
    const char *sha256;
} answers[] = {
    {"", 1, 0x00000000, 0x00000000,
     "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
    {"abc", 1, 0x364B3FB7, 0x352441C2,
     "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"},
    {"123456789", 1, 0xE3069283, 0xCBF43926,
     "15e2b0d3c33891ebb0f1ef609ec419420c20e320ce94c65fbc8c3312448eb225"},
    {"a", 55, 0x5D552EC6, 0xAADFE34E,
     "9f4390f8d30c2dd92ec9f095b65e2b9ae9b0a925a5258e241c9f1e910f734318"},
    {"a", 56, 0x24A1D732, 0x79790D37,
     "b35439a4ac6f0948b6d6f9e3c6af0f5f590ce20f1bde7090ef7970686ec6738a"},
    {"a", 64, 0x37AEEE33, 0x89B46555,
     "ffe054fe7ae0cb6dc65c3af9b61d5209f439851db43d0ba5997337df154668eb"},
    {"weightbox", 11111, 0x8602E577, 0xA82E5A09,
     "4de838df2ed06f2ed9c81a361beab5228acfa2a110974cec481246b92d633e45"},
    {"a", 1000000, 0x436FE240, 0xDC25BFBC,
     "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"},
};

static void check_answer(const struct answer *answer) {
    size_t length = strlen(answer->text), size = length * answer->repeats;
    uint8_t *data = malloc(size + 1);
    CHECK(data);
    for (size_t at = 0; at < size; at += length)
        memcpy(data + at, answer->text, length);
    hashes got = hash_in_pieces(data, size, size);
    free(data);
    char hex[2 * WB_SHA256_SIZE + 1];
    for (size_t i = 0; i < WB_SHA256_SIZE; i++)
        snprintf(hex + 2 * i, 3, "%02x", got.sha256[i]);
    CHECK_THAT(got.crc32c == answer->crc32c, "%s, %zu bytes", wb_isa(), size);
    CHECK_THAT(got.crc32 == answer->crc32, "%s, %zu bytes", wb_isa(), size);
    CHECK_THAT(strcmp(hex, answer->sha256) == 0, "%s, %zu bytes", wb_isa(), size);
}

static void *test_known_answers(void *unused) {
    for (size_t i = 0; i < WB_COUNT(answers); i++)
        check_answer(&answers[i]);
    return unused;
}

static void test_first_calls_may_race(void) {
    pthread_t threads[4];
    for (size_t i = 0; i < WB_COUNT(threads); i++)
        CHECK(pthread_create(&threads[i], NULL, test_known_answers, NULL) == 0);
    for (size_t i = 0; i < WB_COUNT(threads); i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
}

static void check_against_portable(const uint8_t *data, size_t size, size_t piece) {
    wb_tier tier = wb_cpu_tier();
    hashes got = hash_in_pieces(data, size, piece);
    wb_cpu_use(WB_TIER_SCALAR);
    hashes wanted = hash_in_pieces(data, size, size);
    wb_cpu_use(tier);
    CHECK_THAT(memcmp(&got, &wanted, sizeof got) == 0, "%s, %zu bytes at %p in pieces of %zu",
               wb_isa(), size, (const void *)data, piece);
}

static void check_at_both_guards(guarded memory, size_t size) {
    check_against_portable(memory.start, size, size);
    check_against_portable(memory.end - size, size, size);
}

/* Every short length, and those around each multiple of the chains' 4096 bytes. */
static void test_lengths_and_alignments(guarded memory) {
    for (size_t size = 0; size < 520; size++)
        check_at_both_guards(memory, size);
    for (size_t size = 4096; memory.start + size < memory.end; size += 4096)
        for (size_t near = size - 1; near <= size + 1; near++)
            check_at_both_guards(memory, near);
}

static void test_pieces(guarded memory) {
    static const size_t pieces[] = {1, 7, 63, 64, 65, 200, 4099, 13001, 30011};
    for (size_t i = 0; i < WB_COUNT(pieces); i++)
        check_against_portable(memory.start + i, wb_min(pieces[i] * 300, 65000), pieces[i]);
}

static void test_nothing_changes_nothing(void) {
    CHECK(wb_crc32c(0x12345678, NULL, 0) == 0x12345678);
    CHECK(wb_crc32(0x12345678, NULL, 0) == 0x12345678);
}

static void test_join(guarded memory) {
    size_t size = (size_t)(memory.end - memory.start);
    uint32_t whole = wb_crc32c(0, memory.start, size);
    for (size_t cut = 0; cut <= size; cut += wb_min(cut / 2 + 1, wb_max(size - cut, 1))) {
        uint32_t first = wb_crc32c(0, memory.start, cut);
        uint32_t second = wb_crc32c(0, memory.start + cut, size - cut);
        CHECK_THAT(wb_crc32c_join(first, second, size - cut) == whole, "cut at %zu", cut);
    }
    /* Sizes beyond memory: two moves of n bytes are one move of 2n. */
    for (uint64_t far = 3; far < UINT64_MAX / 2; far *= 2)
        CHECK(wb_crc32c_join(wb_crc32c_join(whole, 0, far), 0, far) ==
              wb_crc32c_join(whole, 0, 2 * far));
}

int main(void) {
    guarded memory = guarded_new(65536);
    uint64_t seed = 1;
    random_fill(&seed, memory.start, (size_t)(memory.end - memory.start));
    test_first_calls_may_race();
    test_join(memory);
    for (int variant = 0; variant < 2 * WB_TIER_COUNT; variant++) {
        wb_tier tier = (wb_tier)(variant / 2);
        hide_features = variant % 2;
        if (!wb_cpu_supports(tier) || (tier == WB_TIER_SCALAR && hide_features))
            continue;
        wb_cpu_use(tier);
        test_known_answers(NULL);
        test_nothing_changes_nothing();
        test_lengths_and_alignments(memory);
        test_pieces(memory);
        printf("%s%s: ok\n", wb_isa(), hide_features ? " without optional instructions" : "");
    }
    return 0;
}
