/* Stored bytes to floats, on the best tier. Sources may sit at any address and are never read
 * past their end; every tier gives the same bits. */
#ifndef WB_CODEC_DECODE_H
#define WB_CODEC_DECODE_H

#include "codec/encoding.h"

/* Whether wb_decode takes it: the real dense types and the block types. */
bool wb_can_decode(const wb_encoding *from);

/* `as` is f32, f16 or bf16; values beyond its range become infinities. `bypass_cache` says that
 * `out` is part of an output too large for the caches, which nobody will read soon. */
void wb_decode(const wb_encoding *from, const void *blocks, size_t block_count,
               const wb_encoding *as, void *out, bool bypass_cache);

/* Values in a tile: a small part of the first-level cache, and a multiple of every block's length
 * and of ternary's five. */
enum { WB_DECODE_TILE = 1280 };

/* Writes the next piece of an output, of at most WB_DECODE_TILE floats, and returns its size in
 * bytes; zero ends the output. */
typedef size_t wb_tile_fn(void *context, void *tile);

/* What `bypass_cache` does, for an output that is made a tile at a time by other means. */
void wb_write_past_cache(wb_tile_fn *next_tile, void *context, void *out);

/* HK's dq4, dq8 and dqt: `groups` whole groups of `group_size` codes, with one f32 scale each. */
void wb_decode_scaled(wb_encoding_id id, const void *codes, const void *scales, size_t group_size,
                      size_t groups, float *out);

/* P64's ternary: five values from each byte. */
void wb_decode_trits(const void *bytes, size_t byte_count, float scale, float *out);

/* Groups of `size` codes, each with an f32 scale. P64's ternary is a single group. */
typedef struct wb_groups {
    const uint8_t *codes, *scales;
    size_t size, count;
} wb_groups;

/* The values that one step of a dq type's kernel gives, and one of ternary's. */
enum { WB_SCALED_STEP = 16, WB_TERNARY_STEP = 80 };

/* Whether this tier takes a dq type or ternary straight to `as`, with no tile of f32 between. */
bool wb_can_narrow_groups(wb_encoding_id id, const wb_encoding *as);
/* Does so, for groups that hold a whole number of steps. */
void wb_narrow_groups(wb_encoding_id id, wb_groups groups, const wb_encoding *as, void *out,
                      bool bypass_cache);

#endif
