/* An x86 kernel must return with the upper halves of the vector registers clear. Otherwise every
 * SSE instruction in the caller's thread, in any library, runs up to four times slower. */
#include "check.h"

enum { SKIPPED = 77 };

#if defined(__x86_64__)
#include <cpuid.h>

#include "codec/decode.h"
#include "codec/encode.h"
#include "codec/lane_kernels.h"
#include "codec/measure_kernels.h"
#include "hash/hash.h"

enum { COUNT = 16 * 256 }; /* whole batches of the widest tier */

static float values[COUNT], decoded[COUNT];
static uint8_t bytes[8 * COUNT];
static wb_error err;

static bool uppers_in_use(void) {
    enum { YMM_UPPERS = 1 << 2, ZMM_UPPERS = 1 << 6 };
    unsigned in_use;
    __asm__ volatile("xgetbv" : "=a"(in_use) : "c"(1) : "edx", "memory");
    return in_use & (YMM_UPPERS | ZMM_UPPERS);
}

/* A processor may lack the query, or answer that the registers are always in use. */
static bool can_tell(void) {
    unsigned a, b, c, d;
    if (!wb_cpu_supports(WB_TIER_AVX2) || !__get_cpuid_count(13, 1, &a, &b, &c, &d) || !(a & 4))
        return false;
    __asm__ volatile("vzeroupper");
    return !uppers_in_use();
}

#define CHECK_CLEARS(call, name)                             \
    do {                                                     \
        (void)(call);                                        \
        CHECK_THAT(!uppers_in_use(), "%s: %s", name, #call); \
    } while (0)

static void test_search(const wb_encoding *type, size_t short_by) {
    static float tiles[36 * WB_TILE_SIZE];
    uint32_t order[] = {0, 1, 2, 3, 4, 5, 6, 7};
    float weights[256];
    for (size_t i = 0; i < 256; i++)
        weights[i] = 1;
    wb_guide guide = {8, 8, order, weights, tiles, 1, NULL};
    CHECK_OK(wb_encode_rows(type, &guide, values, 16 - short_by, bytes, NULL, &err));
    CHECK_THAT(!uppers_in_use(), "searching %s", type->name);
}

static void test_codec(const wb_encoding *type, size_t short_by) {
    size_t blocks = COUNT / type->block_elements - short_by;
    if (wb_can_encode(type)) {
        CHECK_OK(wb_encode(type, values, blocks, bytes, &err));
        CHECK_THAT(!uppers_in_use(), "encoding %s", type->name);
    }
    if (wb_search_of(type))
        test_search(type, short_by);
    for (wb_encoding_id as = WB_F32; as <= WB_BF16; as++)
        for (int bypass = 0; bypass < 2; bypass++)
            CHECK_CLEARS(wb_decode(type, bytes, blocks, WB_ENCODING(as), decoded, bypass),
                         type->name);
}

static void test_other_kernels(size_t short_by) {
    size_t count = COUNT - short_by;
    const wb_lane_kernels *lanes = wb_lanes();
    const wb_measure_kernels *measures = wb_measures();
    wb_totals totals = {(double[64]){0}, (double[64]){0}, (uint32_t[64]){0}};
    wb_upcoming upcoming = {(char *)bytes, (char *)bytes + COUNT};
    uint32_t counts[2 * WB_BIN_COPIES] = {0};
    wb_sha256 sha;
    wb_sha256_start(&sha);
    for (wb_encoding_id id = WB_DQ4; id <= WB_DQT; id++)
        CHECK_CLEARS(wb_decode_scaled(id, bytes, values, 32 - 4 * short_by, 8, decoded), wb_isa());
    for (wb_encoding_id id = 0; id < WB_ENCODING_COUNT; id++)
        for (wb_encoding_id as = WB_F16; as <= WB_BF16; as++)
            if (wb_can_narrow_groups(id, WB_ENCODING(as)))
                CHECK_CLEARS(wb_narrow_groups(id, (wb_groups){bytes, bytes, 160, 2},
                                              WB_ENCODING(as), decoded, short_by),
                             wb_isa());
    CHECK_CLEARS(wb_decode_trits(bytes, count / 8, 1, decoded), wb_isa());
    CHECK_CLEARS(lanes->low_rank_add(decoded, 8, 96 - short_by, 96, values, values, 4, 1),
                 wb_isa());
    CHECK_CLEARS(measures->sum_values(values, count), wb_isa());
    CHECK_CLEARS(measures->sum_pairs(values, values, count), wb_isa());
    CHECK_CLEARS(measures->count_values(values, count, (wb_bins){-1, 1, 1}, counts), wb_isa());
    CHECK_CLEARS(measures->find_outside(values, count, -2, 2), wb_isa());
    CHECK_CLEARS(measures->total_rows(values, 9, 64 - short_by, totals, &upcoming), wb_isa());
    CHECK_CLEARS(measures->total_columns(values, 9, 64 - short_by, totals, &upcoming), wb_isa());
    CHECK_CLEARS(wb_crc32c(0, bytes, count), wb_isa());
    CHECK_CLEARS(wb_crc32(0, bytes, count), wb_isa());
    CHECK_CLEARS(wb_sha256_add(&sha, bytes, count), wb_isa());
}

/* A kernel leaves by another way when its input has a tail. */
static void test_every_kernel(size_t short_by) {
    for (wb_encoding_id id = 0; id < WB_ENCODING_COUNT; id++)
        if (wb_can_decode(WB_ENCODING(id)))
            test_codec(WB_ENCODING(id), short_by);
    test_other_kernels(short_by);
}

int main(void) {
    if (!can_tell())
        return SKIPPED;
    uint64_t seed = 1;
    for (size_t i = 0; i < COUNT; i++)
        values[i] = random_unit(&seed);
    for (wb_tier tier = WB_TIER_AVX2; tier <= WB_TIER_AVX512 && wb_cpu_supports(tier); tier++) {
        wb_cpu_use(tier);
        test_every_kernel(0);
        test_every_kernel(1);
    }
    return 0;
}
#else
int main(void) {
    return SKIPPED;
}
#endif
