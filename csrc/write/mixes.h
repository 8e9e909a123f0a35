/* llama-quantize's named mixes of encodings. */
#ifndef WB_WRITE_MIXES_H
#define WB_WRITE_MIXES_H

#include "arch/file_types.h"
#include "write/choose.h"

struct wb_mix {
    const char *name;
    wb_file_type file_type;
    wb_encoding_id main; /* for the matrices that it makes no exception for */
};

/* NULL if the name, in any letter case, is no mix's. */
const wb_mix *wb_mix_find(const char *name);
/* The same, but a miss is an error that lists the names. */
WB_CHECKED wb_status wb_mix_get(const char *name, const wb_mix **out, wb_error *err);
/* The mix that llama-quantize runs when it is given this encoding's name, or else a like one. */
const wb_mix *wb_mix_nearest(const wb_encoding *encoding);
/* Whether llama-quantize refuses the encoding in this mix without an importance matrix, although
 * it would take it in another. */
bool wb_mix_needs_importance(const wb_mix *mix, const wb_encoding *encoding);
/* For rows that are not whole blocks of `wanted`: an encoding of about its quality that fits. */
const wb_encoding *wb_mix_fallback(const wb_encoding *wanted, uint64_t row_length);

#endif
