/* Floats to stored bytes, on the best tier. Every tier gives the same bytes, and a block's bytes
 * depend on that block's values alone. */
#ifndef WB_CODEC_ENCODE_H
#define WB_CODEC_ENCODE_H

#include "codec/encoding.h"

bool wb_can_encode(const wb_encoding *to);
/* The same question, with WB_ERR_UNSUPPORTED and the reason for a no. */
WB_CHECKED wb_status wb_check_can_encode(const wb_encoding *to, wb_error *err);

/* Fails with WB_ERR_ARGUMENT on a NaN or infinity that the type lacks, and on a finite value that
 * the type, or a block's scale, cannot reach. The caller adds the tensor's name. */
WB_CHECKED wb_status wb_encode(const wb_encoding *to, const float *values, size_t block_count,
                               void *out, wb_error *err);

/* q4_k blocks to q4_k_soa. The codes stay; each scale and minimum is rounded to f16. */
void wb_repack_q4_k_soa(const void *blocks, size_t block_count, void *out);

#endif
