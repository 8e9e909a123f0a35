/* What the GGUF reader and writer share. */
#ifndef WB_FORMATS_GGUF_H
#define WB_FORMATS_GGUF_H

#include "formats/format.h"

enum { WB_GGUF_DEFAULT_ALIGNMENT = 32, WB_GGUF_MAX_ALIGNMENT = 1 << 30 };

#define WB_GGUF_ALIGNMENT_KEY "general.alignment"
#define WB_GGUF_SPLIT_INDEX_KEY "split.no"
#define WB_GGUF_SPLIT_COUNT_KEY "split.count"
#define WB_GGUF_SPLIT_TENSORS_KEY "split.tensors.count"

/* The alignment that the metadata asks for; false if that is no power of two. */
bool wb_gguf_alignment(const wb_model *model, uint32_t *out);
/* Whether a tensor shows that its file means a fork's layout by the code of the form's encoding.
 * `room` is the bytes up to the next tensor or the end, with their padding; 0 if it is not known.
 */
bool wb_gguf_shows_other_layout(const wb_form *form, uint64_t room, uint32_t alignment);
/* WB_ERR_UNSUPPORTED for a tensor that llama.cpp would not load. */
WB_CHECKED wb_status wb_gguf_check_tensor(const wb_tensor *tensor, wb_error *err);

WB_CHECKED wb_status wb_gguf_read(wb_model *model, const wb_open_options *options, wb_error *err);
WB_CHECKED wb_status wb_gguf_write(const wb_model *model, const wb_write_options *options,
                                   wb_sink *sink, wb_error *err);

#endif
