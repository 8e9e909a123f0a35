/* What a container provides. The caller puts the file's name before any message. */
#ifndef WB_FORMATS_FORMAT_H
#define WB_FORMATS_FORMAT_H

#include "formats/sink.h"
#include "model/model.h"
#include "model/remote.h"

enum { WB_HEAD_SIZE = 128 };

typedef struct wb_format {
    const char *name; /* and the extension */
    bool shards;
    bool keeps_files;     /* it stores a model's WB_FILES */
    bool is_bare;         /* its config lies beside it, and only its name says that it is a shard */
    bool needs_all_bytes; /* `read` takes only a file that is in memory */

    /* `head` is the file's first WB_HEAD_SIZE bytes, or all of a shorter one. */
    bool (*recognises)(wb_str head);
    /* Optional: how much of the file to map, at most `file_size`. */
    uint64_t (*extent)(wb_str head, uint64_t file_size);
    /* Fills the model from `model->file`, through wb_source_hold. The fields that tie a shard to
     * its set go to shard_index and shard_count, and stay out of the metadata. */
    wb_status (*read)(wb_model *model, const wb_open_options *options, wb_error *err);
    /* Optional: the format's own checks of one file. The caller checks the tensors' CRCs, and
     * compares names, forms and bytes with `source`, which is NULL unless one was asked for. */
    wb_status (*verify)(const wb_model *part, const wb_model *source,
                        const wb_verify_options *options, wb_report *report, wb_error *err);
    /* Optional, where a file may keep only the hash of a name. `originals` has the position in
     * `source` of each of the model's tensors; this fills in the WB_ABSENT ones that it can. */
    wb_status (*pair)(const wb_model *model, const wb_model *source, size_t *originals,
                      wb_error *err);

    /* Optional: notes what a model that it read would lose by going to any other format. */
    wb_status (*note_left_behind)(const wb_model *origin, wb_role_finder *find_role,
                                  wb_report *report, wb_error *err);

    /* The rest are NULL in a format that is only read. */

    /* Whether it has a code for this encoding in this layout. */
    bool (*holds)(const wb_form *form);
    /* Optional: the encoding that the format's own options give the tensor, if any. */
    wb_status (*choose)(const wb_model *model, const wb_tensor *tensor,
                        const wb_write_options *options, wb_role_finder *find_role,
                        const wb_encoding **out, wb_error *err);
    /* Runs twice: first on a sink without a file, where it makes every refusal and notes every
     * loss, then for real. It is given only tensors that it `holds`. */
    wb_status (*write)(const wb_model *model, const wb_write_options *options, wb_sink *sink,
                       wb_error *err);
} wb_format;

extern const wb_format wb_format_hk, wb_format_p64, wb_format_gguf, wb_format_safetensors,
    wb_format_pytorch;

/* The error for a download that was cut short: both sizes, and the first tensor that was cut. */
wb_status wb_fail_cut_short(uint64_t expected_size, uint64_t actual_size, wb_str first_cut,
                            wb_error *err);

typedef struct wb_extent {
    uint64_t offset, size; /* in the file; their sum does not overflow */
    wb_str name;
} wb_extent;

/* Sorts the extents by offset. Fails if one ends past `file_size`, or if two overlap without being
 * the very same range. */
WB_CHECKED wb_status wb_check_extents(wb_extent *extents, size_t count, uint64_t file_size,
                                      wb_error *err);

#endif
