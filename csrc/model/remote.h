/* Sources over files that are read by ranges, and what parsers need of them. */
#ifndef WB_MODEL_REMOTE_H
#define WB_MODEL_REMOTE_H

#include "model/source.h"

/* The first `size` bytes of a remote file. Takes over the file. */
WB_CHECKED wb_status wb_source_of_remote(wb_file *file, uint64_t size, wb_source **out,
                                         wb_error *err);

/* Whether it is a run of such a file's own bytes, which `file` and `file_offset` locate. */
static inline bool wb_source_is_remote(const wb_source *source) {
    return wb_file_is_remote(source->file);
}

/* Tells a remote source's reader that it is about to be read. Does nothing for any other. */
void wb_source_announce(const wb_source *source);

/* For a format's reader, while it opens `file`: the bytes from `offset` on, at an address that
 * lasts as long as the file. They are at least `size`, unless the file ends before. */
WB_CHECKED wb_status wb_source_hold(const wb_source *file, uint64_t offset, uint64_t size,
                                    wb_str *out, wb_error *err);

#endif
