/* A generation's payload: a safetensors document whose metadata holds the manifest, and whose last
 * tensor holds a CRC-32C for each block of all that comes before it. Every read checks the blocks
 * that it touches, so reading a little is both cheap and safe. */
#ifndef WB_LINEAGE_PAYLOAD_H
#define WB_LINEAGE_PAYLOAD_H

#include "lineage/appendix.h"
#include "lineage/manifest.h"

typedef struct wb_payload {
    wb_model *document; /* NULL for a foreign record */
    wb_manifest manifest;
} wb_payload;

/* An empty source that owns an open file, so that lazy tensors can share it. Takes over the file.
 */
WB_CHECKED wb_status wb_holder_new(wb_file *file, wb_source **out, wb_error *err);

/* Whether the bytes begin as a generation's payload of any version does. */
bool wb_payload_recognise(wb_str bytes);
/* Reads the manifest. The document's tensors are read lazily, with pread, and fail with
 * WB_ERR_LINEAGE once the record is gone. */
WB_CHECKED wb_status wb_payload_open(const wb_source *holder, const wb_frame *frame,
                                     wb_payload *out, wb_error *err);
void wb_payload_close(wb_payload *payload);

/* Writes the payload where the frame has it, and fills in the frame's size and CRC, and the
 * manifest's id. */
WB_CHECKED wb_status wb_payload_write(const wb_file *file, wb_frame *frame, wb_manifest *manifest,
                                      const wb_step *steps, size_t count, const wb_run *run,
                                      wb_error *err);
/* Writes an opened payload again, with the same id. Its manifest may have other loans by now, and
 * its document more shared values. */
WB_CHECKED wb_status wb_payload_rewrite(const wb_file *file, wb_frame *frame,
                                        const wb_payload *payload, const wb_run *run,
                                        wb_error *err);
/* Gives an intact payload another predecessor, and fresh checksums. */
WB_CHECKED wb_status wb_payload_relink(const wb_file *file, wb_frame *frame,
                                       const uint8_t previous[WB_SHA256_SIZE], const wb_run *run,
                                       wb_error *err);

#endif
