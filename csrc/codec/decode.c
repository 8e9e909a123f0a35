#include "codec/decode.h"

#include <stdatomic.h>

#include "base/bytes.h"
#include "base/cpu.h"
#include "codec/decoders.h"

#define FILL(filler) filler(table);

static void fill_decoders(wb_decoders *table, wb_tier tier) {
    *table = (wb_decoders){0};
    WB_DECODER_FILES(FILL, scalar)
    if (tier == WB_TIER_SCALAR)
        return;
#if defined(__x86_64__)
    WB_DECODER_FILES(FILL, avx2)
    if (tier == WB_TIER_AVX512) {
        WB_DECODER_FILES(FILL, avx512)
    }
#elif defined(__aarch64__)
    WB_DECODER_FILES(FILL, neon)
#endif
}

/* The first caller fills the shared table. One that comes meanwhile fills `spare` instead of
 * waiting, so a child forked at that moment cannot hang. */
static const wb_decoders *current_decoders(wb_decoders *spare) {
    enum { EMPTY, FILLING, READY };
    static wb_decoders tables[WB_TIER_COUNT];
    static atomic_int states[WB_TIER_COUNT];
    wb_tier tier = wb_cpu_tier();
    int state = atomic_load(&states[tier]);
    if (state == READY)
        return &tables[tier];
    if (state == FILLING || !atomic_compare_exchange_strong(&states[tier], &state, FILLING)) {
        fill_decoders(spare, tier);
        return spare;
    }
    fill_decoders(&tables[tier], tier);
    atomic_store(&states[tier], READY);
    return &tables[tier];
}

bool wb_can_decode(const wb_encoding *from) {
    return from->kind == WB_KIND_FLOAT || from->kind == WB_KIND_INTEGER ||
           from->kind == WB_KIND_BLOCK;
}

typedef struct conversion {
    const wb_decoders *kernels;
    wb_decode_16_fn *straight; /* or NULL */
    const wb_encoding *from, *as;
    const uint8_t *in;
    size_t blocks_left;
} conversion;

static size_t convert_tile(void *context, void *out) {
    conversion *job = context;
    _Alignas(WB_CACHE_LINE) float tile[WB_DECODE_TILE];
    const wb_encoding *from = job->from, *as = job->as;
    size_t blocks = wb_min(job->blocks_left, WB_DECODE_TILE / from->block_elements);
    size_t count = blocks * from->block_elements;
    wb_decode_fn *decode = job->kernels->to_f32[from->id];
    if (from == as) {
        memcpy(out, job->in, count * as->block_bytes);
    } else if (job->straight) {
        job->straight(job->in, blocks, false, out);
    } else if (as->id != WB_F32) {
        decode(job->in, blocks, tile);
        (as->id == WB_F16 ? job->kernels->to_f16 : job->kernels->to_bf16)(tile, count, out);
    } else if ((uintptr_t)out % sizeof(float) == 0) {
        decode(job->in, blocks, out);
    } else {
        decode(job->in, blocks, tile);
        memcpy(out, tile, count * sizeof(float));
    }
    job->in += blocks * from->block_bytes;
    job->blocks_left -= blocks;
    return count * as->block_bytes;
}

static void write_lines(const wb_decoders *kernels, const uint8_t *in, size_t lines, uint8_t *out) {
    if (kernels->stream)
        kernels->stream(in, lines, out);
    else
        memcpy(out, in, lines * WB_CACHE_LINE);
}

/* Streaming stores pay only for whole, aligned cache lines, so what a tile leaves of its last line
 * is held back and goes out with the next. */
void wb_write_past_cache(wb_tile_fn *next_tile, void *context, void *out) {
    wb_decoders spare;
    const wb_decoders *kernels = current_decoders(&spare);
    _Alignas(WB_CACHE_LINE) float staging[WB_CACHE_LINE / sizeof(float) + WB_DECODE_TILE];
    uint8_t *tile = (uint8_t *)staging + WB_CACHE_LINE, *to = out;
    size_t held = 0;
    for (size_t fresh; (fresh = next_tile(context, tile)) != 0;) {
        const uint8_t *from = tile - held;
        size_t size = held + fresh, head = wb_min(size, -(uintptr_t)to % WB_CACHE_LINE);
        if (head)
            memcpy(to, from, head);
        write_lines(kernels, from + head, (size - head) / WB_CACHE_LINE, to + head);
        held = (size - head) % WB_CACHE_LINE;
        to += size - held;
        memmove(tile - held, from + size - held, held);
    }
    memcpy(to, tile - held, held);
    if (kernels->stream)
        kernels->stream_end();
}

static wb_decode_16_fn *straight_kernel(const wb_decoders *kernels, const wb_encoding *from,
                                        const wb_encoding *as) {
    if (as == from || as->id == WB_F32)
        return NULL;
    return as->id == WB_F16 ? kernels->straight_to_f16[from->id]
                            : kernels->straight_to_bf16[from->id];
}

/* Only for inputs of under 16 bits a value. With wider ones the loads can stay a multiple of 4 KiB
 * from the latest stores, and x86 makes each such load wait for its store ("4K aliasing"). */
static bool can_stream_straight(const conversion *job, const void *out) {
    return job->straight && job->from->block_bytes < 2 * job->from->block_elements &&
           (uintptr_t)out % 16 == 0;
}

void wb_decode(const wb_encoding *from, const void *blocks, size_t block_count,
               const wb_encoding *as, void *out, bool bypass_cache) {
    wb_decoders spare;
    const wb_decoders *kernels = current_decoders(&spare);
    conversion job = {kernels, straight_kernel(kernels, from, as), from, as, blocks, block_count};
    bool streams =
        bypass_cache && kernels->stream && block_count * from->block_elements >= WB_DECODE_TILE;
    if (streams && !can_stream_straight(&job, out)) {
        wb_write_past_cache(convert_tile, &job, out);
    } else if (job.straight) {
        job.straight(blocks, block_count, streams, out);
    } else if (as->id == WB_F32 && (uintptr_t)out % sizeof(float) == 0) {
        kernels->to_f32[from->id](blocks, block_count, out);
    } else {
        for (uint8_t *next = out; job.blocks_left;)
            next += convert_tile(&job, next);
    }
}

void wb_decode_scaled(wb_encoding_id id, const void *codes, const void *scales, size_t group_size,
                      size_t groups, float *out) {
    wb_decoders spare;
    const wb_decoders *kernels = current_decoders(&spare);
    wb_scaled_fn *decode = id == WB_DQ4 ? kernels->dq4 : id == WB_DQ8 ? kernels->dq8 : kernels->dqt;
    decode(codes, scales, group_size, groups, out);
}

void wb_decode_trits(const void *bytes, size_t byte_count, float scale, float *out) {
    wb_decoders spare;
    current_decoders(&spare)->trits(bytes, byte_count, scale, out);
}

static wb_groups_16_fn *groups_kernel(wb_encoding_id id, const wb_encoding *as) {
    wb_decoders spare;
    const wb_decoders *kernels = current_decoders(&spare);
    if (as->id == WB_F32)
        return NULL;
    return as->id == WB_F16 ? kernels->groups_to_f16[id] : kernels->groups_to_bf16[id];
}

bool wb_can_narrow_groups(wb_encoding_id id, const wb_encoding *as) {
    return groups_kernel(id, as) != NULL;
}

void wb_narrow_groups(wb_encoding_id id, wb_groups groups, const wb_encoding *as, void *out,
                      bool bypass_cache) {
    groups_kernel(id, as)(groups, bypass_cache && (uintptr_t)out % 16 == 0, out);
}
