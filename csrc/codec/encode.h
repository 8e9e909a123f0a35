/* Floats to stored bytes, on the best tier. Every tier gives the same bytes. A block's bytes
 * depend on that block's values alone or, under a guide, on its row's and the guide. */
#ifndef WB_CODEC_ENCODE_H
#define WB_CODEC_ENCODE_H

#include "codec/encoding.h"
#include "codec/guide.h"

bool wb_can_encode(const wb_encoding *to);
/* The same question, with WB_ERR_UNSUPPORTED and the reason for a no. */
WB_CHECKED wb_status wb_check_can_encode(const wb_encoding *to, wb_error *err);

/* Whether the type is too coarse to be of use without statistics of the inputs. wb_encode still
 * takes it, as if all inputs were alike. */
bool wb_encoder_needs_importance(const wb_encoding *to);

/* Fails with WB_ERR_DATA on a NaN or infinity that the type lacks, and on a finite value that
 * the type, or a block's scale, cannot reach. The caller adds the tensor's name. */
WB_CHECKED wb_status wb_encode(const wb_encoding *to, const float *values, size_t block_count,
                               void *out, wb_error *err);
/* Meanwhile brings into the cache bytes that the caller will read `later`. A search leaves the
 * memory idle, so they come for nothing. */
WB_CHECKED wb_status wb_encode_and_fetch(const wb_encoding *to, const float *values,
                                         size_t block_count, wb_str later, void *out,
                                         wb_error *err);

/* As wb_encode, for whole rows under a guide, in a type that has a search. `error` is optional:
 * with feedback, it receives the sum of the rows' errors e H e'. */
WB_CHECKED wb_status wb_encode_rows(const wb_encoding *to, const wb_guide *guide,
                                    const float *values, size_t rows, void *out, double *error,
                                    wb_error *err);

/* q4_k blocks to q4_k_soa. The codes stay; each scale and minimum is rounded to f16. Fails with
 * WB_ERR_DATA if that would make a finite one infinite. */
WB_CHECKED wb_status wb_repack_q4_k_soa(const void *blocks, size_t block_count, void *out,
                                        wb_error *err);

#endif
