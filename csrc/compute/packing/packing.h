/* What the encoders of the packed encodings share. */
#ifndef WB_COMPUTE_PACKING_PACKING_H
#define WB_COMPUTE_PACKING_PACKING_H

#include "model/packed/forms.h"

/* Shows `visit` each WB_PIECE values of a prepared tensor. One thread takes all the pieces of a
 * span, in order, so a result kept for each span does not depend on the threads. */
enum { WB_SPAN = 64 * WB_PIECE };
typedef wb_status wb_visit(void *context, uint64_t first, const float *values, size_t count,
                           wb_error *err);
WB_CHECKED wb_status wb_packed_scan(const wb_tensor *tensor, wb_visit *visit, void *context,
                                    const wb_run *run, wb_error *err);

typedef wb_status wb_packed_encoder(const wb_tensor *tensor, wb_form form,
                                    const wb_encode_options *options, wb_tensor **out,
                                    wb_error *err);
wb_packed_encoder wb_packed_to_scaled, wb_packed_to_ternary, wb_packed_to_bitmask, wb_packed_to_2_4;

#endif
