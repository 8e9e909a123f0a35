/* A safetensors document inside another file, as a lineage record holds one. */
#ifndef WB_FORMATS_SAFETENSORS_H
#define WB_FORMATS_SAFETENSORS_H

#include "formats/format.h"

enum { WB_SAFETENSORS_MAX_HEADER = 100000000 }; /* the reference implementation's limit */

#define WB_SAFETENSORS_METADATA_KEY "__metadata__"

/* Adds the document's tensors and metadata to the model. The source need not be in memory: only
 * the header is read, and the tensors are slices of it. */
WB_CHECKED wb_status wb_safetensors_read(wb_model *model, const wb_source *document, wb_error *err);

/* Appends the length, the header and its padding to `head`, and gives each of the model's tensors
 * a placement, in the model's order, with offsets from the start of the document. */
WB_CHECKED wb_status wb_safetensors_lay_out(const wb_model *model, wb_buffer *head,
                                            wb_placement *placements, wb_report *report,
                                            wb_error *err);
/* The same for a file, which may be a shard with a mark. */
WB_CHECKED wb_status wb_safetensors_lay_out_file(const wb_model *model, wb_buffer *head,
                                                 wb_placement *placements, wb_sink *sink,
                                                 wb_error *err);

#endif
