/* Where a writer's bytes go, in any order; gaps read as zeros. A sink without a file only
 * measures, which is how a write is planned before there is any output. */
#ifndef WB_FORMATS_SINK_H
#define WB_FORMATS_SINK_H

#include "hash/hash.h"
#include "model/report.h"
#include "model/stream.h"

/* Each shard of a set stores, as text under this metadata key, the same digest of its tensors. */
#define WB_SHARD_MARK_KEY "weightbox.shard_mark"
enum { WB_SHARD_MARK_SIZE = 32 };

/* GGUF's word for the role of a tensor of this name, or nothing. Roles are known above formats. */
typedef wb_str wb_role_finder(wb_str name);

/* A file's place in a set of shards. */
typedef struct wb_shard {
    uint32_t index, count;         /* the count is 1 for a whole model */
    uint64_t set_tensors;          /* in all the shards together */
    uint64_t set_bytes;            /* of those tensors */
    const char *const *file_names; /* `count` of them */
    const char *index_name;
    wb_str mark; /* or a stand-in of its size; empty for a whole model */
} wb_shard;

typedef struct wb_sink {
    const wb_file *file; /* readable too; NULL while planning */
    wb_report *report;   /* set while planning the first shard or a whole model, else NULL */
    const wb_run *run;
    wb_role_finder *find_role;
    wb_shard shard;
    const wb_file *history; /* a locked HK file whose appendix the output carries, or NULL */
    uint64_t size;          /* so far */
    wb_sha256 *tensors;     /* unless NULL, takes in each tensor that is written, for the mark */
    uint64_t mark_offset;   /* the writer says where it put the mark */
} wb_sink;

WB_CHECKED wb_status wb_sink_put(wb_sink *sink, uint64_t offset, wb_str bytes, wb_error *err);
/* The same for a buffer, which may have failed to grow. */
WB_CHECKED wb_status wb_sink_put_buffer(wb_sink *sink, uint64_t offset, const wb_buffer *buffer,
                                        wb_error *err);
/* Streams the tensors to their offsets and fills in their CRCs, which are 0 while planning. */
WB_CHECKED wb_status wb_sink_put_tensors(wb_sink *sink, wb_placement *placements, size_t count,
                                         wb_error *err);
/* Makes the file at least this long. */
WB_CHECKED wb_status wb_sink_extend(wb_sink *sink, uint64_t size, wb_error *err);

#endif
