/* A tensor's values, a cache-sized tile at a time, for measuring. A tensor is cut into parts,
 * one a task, and parts into tiles. Both sizes are fixed, so no result depends on the threads. */
#ifndef WB_MEASURE_TILES_H
#define WB_MEASURE_TILES_H

#include "base/bytes.h"
#include "model/tensor.h"

enum { WB_TILE = 1 << 12, WB_TILE_SPAN = 1 << 16, WB_TILE_PART = 1 << 20 };

/* Holds every 64-bit integer, and the square of every f64, except on an Arm Mac. */
typedef long double wb_wide;

/* `type` is WB_F32, and the values are aligned, unless f32 would round the tensor's own type. */
typedef struct wb_tile {
    wb_encoding_id type;
    const void *values;
    size_t count;
} wb_tile;

/* A walk over one part. It is large, and belongs in a thread's scratch memory. */
typedef struct wb_tiles {
    float span[WB_TILE_SPAN];
    wb_tile tile;
    const wb_tensor *tensor;
    uint64_t next, end, span_end;
    size_t tile_size;
} wb_tiles;

wb_encoding_id wb_tile_type(const wb_tensor *tensor);

static inline uint64_t wb_tiles_part_count(const wb_tensor *tensor) {
    return wb_div_up(tensor->size, WB_TILE_PART);
}

/* A reference to a tensor with the same values, which can be walked once it is prepared. */
WB_CHECKED wb_status wb_tiles_input(const wb_tensor *tensor, wb_tensor **out, wb_error *err);
/* The same, prepared. */
WB_CHECKED wb_status wb_tiles_prepare(const wb_tensor *tensor, const wb_pass *pass, wb_tensor **out,
                                      wb_error *err);
void wb_tiles_start(wb_tiles *tiles, const wb_tensor *prepared, uint64_t part);
/* A walk over any range, in tiles of a size that divides WB_TILE_SPAN. */
void wb_tiles_start_range(wb_tiles *tiles, const wb_tensor *prepared, uint64_t first,
                          uint64_t count, size_t tile_size);
/* Sets `tile` to the next one. */
WB_CHECKED wb_status wb_tiles_advance(wb_tiles *tiles, wb_error *err);

/* Where the next tile's bytes are, if they lie in memory in their order. Only for prefetching. */
wb_str wb_tiles_upcoming(const wb_tiles *tiles);

static inline bool wb_tiles_remain(const wb_tiles *tiles) {
    return tiles->next < tiles->end;
}

/* Exact, in a tile of any type. */
static inline wb_wide wb_tile_value(wb_tile tile, size_t index) {
    const char *bytes = tile.values;
    switch (tile.type) {
    case WB_F64:
        return wb_load_f64(bytes + 8 * index);
    case WB_INT64:
        return (wb_wide)(int64_t)wb_load_u64(bytes + 8 * index);
    case WB_UINT64:
        return (wb_wide)wb_load_u64(bytes + 8 * index);
    case WB_INT32:
        return (int32_t)wb_load_u32(bytes + 4 * index);
    case WB_UINT32:
        return wb_load_u32(bytes + 4 * index);
    default:
        return wb_load_f32(bytes + 4 * index);
    }
}

#endif
