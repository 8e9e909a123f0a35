#include "codec/decode.h"
#include "codec/encode.h"

/* These are encoded a whole tensor at a time, above this layer. */
static bool packs(wb_encoding_id id) {
    return id == WB_TERNARY || id == WB_DQ4 || id == WB_DQ8 || id == WB_DQT || id == WB_BITMASK ||
           id == WB_SPARSE_2_4;
}

wb_encoding_info wb_encoding_describe(const wb_encoding *encoding) {
    return (wb_encoding_info){
        .name = encoding->name,
        .dtype = encoding->dtype,
        .block_elements = encoding->block_elements,
        .block_bytes = encoding->block_bytes,
        .decodes = wb_can_decode(encoding) || encoding->kind == WB_KIND_PACKED,
        .encodes = wb_can_encode(encoding) || packs(encoding->id),
    };
}
