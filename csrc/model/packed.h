/* Forms in which a range of values is not one range of bytes: the WB_KIND_PACKED encodings, and
 * every layout but row-major. The caller adds the tensor's name to messages. */
#ifndef WB_MODEL_PACKED_H
#define WB_MODEL_PACKED_H

#include "model/tensor.h"

static inline bool wb_form_is_packed(const wb_form *form) {
    return form->encoding->kind == WB_KIND_PACKED || form->layout != WB_ROW_MAJOR;
}

static inline uint16_t wb_form_group_size(const wb_form *form) {
    return form->group_size ? form->group_size : 32;
}

/* When the tensor is made: checks the streams' sizes, without reading them. */
WB_CHECKED wb_status wb_packed_check(const wb_tensor *tensor, wb_error *err);
/* WB_ERR_UNSUPPORTED for a layout that nobody has published. */
WB_CHECKED wb_status wb_packed_require_values(const wb_tensor *tensor, wb_error *err);
/* Validates the contents and builds `packed_index`, if the form needs either. */
WB_CHECKED wb_status wb_packed_prepare(const wb_tensor *tensor, const wb_run *run, wb_error *err);
WB_CHECKED wb_status wb_packed_values(const wb_tensor *tensor, uint64_t first, size_t count,
                                      float *out, wb_error *err);

/* Some forms in memory go straight to 16 bits, in ranges that start and end on multiples of a unit.
 * The first function gives that unit, or zero if this tensor cannot. */
size_t wb_packed_narrow_unit(const wb_tensor *tensor, const wb_encoding *as);
void wb_packed_narrow(const wb_tensor *tensor, uint64_t first, size_t count, const wb_encoding *as,
                      void *out, bool bypass_cache);

/* A lazy row-major twin with exactly the same values: dense elements keep their type, and
 * everything else becomes f32. */
WB_CHECKED wb_status wb_packed_expand(const wb_tensor *tensor, wb_tensor **out, wb_error *err);

/* Whether bytes that are labelled sparse have the very size that the label's layout gives them. */
bool wb_packed_fits_bitmask(wb_str bytes, uint64_t elements);
bool wb_packed_fits_bsr(wb_str bytes, const wb_form *form);
/* How many groups have no scale stored, and so take 1. */
uint64_t wb_packed_missing_scales(const wb_tensor *tensor);

#endif
