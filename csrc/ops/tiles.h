/* A tensor's values, a cache-sized tile at a time, for stats and diff. A tensor is cut into parts,
 * one a task, and parts into tiles. Both sizes are fixed, so no result depends on the threads. */
#ifndef WB_OPS_TILES_H
#define WB_OPS_TILES_H

#include "base/bytes.h"
#include "model/tensor.h"

enum { WB_TILE = 1 << 12, WB_TILE_SPAN = 1 << 16, WB_TILE_PART = 1 << 20 };

/* Holds every 64-bit integer, and the square of every f64, on x86-64 and on aarch64 Linux. */
typedef long double wb_wide;

/* A walk over one part. It is large, and belongs in a thread's scratch memory. */
typedef struct wb_tiles {
    float span[WB_TILE_SPAN];
    wb_wide wide[WB_TILE]; /* the tile, in a wide walk */
    const float *floats;   /* the tile, otherwise */
    size_t count;

    const wb_tensor *tensor;
    bool is_wide;
    uint64_t next, end, span_end;
} wb_tiles;

/* Whether f32 would round some of its values. */
bool wb_tiles_need_wide(const wb_tensor *tensor);

static inline uint64_t wb_tiles_part_count(const wb_tensor *tensor) {
    return wb_div_up(tensor->size, WB_TILE_PART);
}

/* A reference to a tensor with the same values, ready for walks. */
WB_CHECKED wb_status wb_tiles_prepare(const wb_tensor *tensor, const wb_run *run, wb_tensor **out,
                                      wb_error *err);
/* `wide` must be set if the tensor needs it. */
void wb_tiles_start(wb_tiles *tiles, const wb_tensor *prepared, uint64_t part, bool wide);
WB_CHECKED wb_status wb_tiles_advance(wb_tiles *tiles, wb_error *err);

static inline bool wb_tiles_remain(const wb_tiles *tiles) {
    return tiles->next < tiles->end;
}

#endif
