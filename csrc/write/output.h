/* The files that one write produces. They are listed, then measured, then written together. */
#ifndef WB_WRITE_OUTPUT_H
#define WB_WRITE_OUTPUT_H

#include "formats/format.h"
#include "os/stage.h"

typedef struct wb_output_file {
    const char *path;
    wb_model *model; /* a whole model or one shard, owned; NULL for a file of plain `bytes` */
    wb_shard shard;
    wb_str bytes;

    const char *target;   /* where the path leads, if it is a link */
    uint64_t mark_offset; /* see wb_sink */
    wb_stage stage;
} wb_output_file;

typedef struct wb_output {
    const wb_format *format;
    const wb_write_options *options;
    wb_report *report;
    wb_arena arena;
    wb_buffer files;       /* of wb_output_file; the first holds the metadata and the history */
    const char *index;     /* the path of the set's index among them, or NULL */
    bool must_be_new;      /* it goes in a folder that it may not overwrite */
    wb_buffer new_folders; /* of paths: to create first, in this order */

    /* For a set or a folder: the path that the weights would have as a single file. */
    const char *model_path;
    wb_buffer stale; /* of paths: what is left of an older model of that name */

    /* On what is replaced or removed: the first file, then the index, then stale first shards. */
    wb_lock **locks;
    size_t lock_count;
    bool in_place;          /* it is made from a file that it replaces, so it keeps those locks */
    wb_lock *source_lock;   /* on a history that is carried from another file */
    const wb_file *history; /* see wb_sink */
} wb_output;

static inline size_t wb_output_count(const wb_output *output) {
    return output->files.size / sizeof(wb_output_file);
}

static inline wb_output_file *wb_output_file_at(const wb_output *output, size_t index) {
    return index < wb_output_count(output) ? (wb_output_file *)output->files.data + index : NULL;
}

/* In a buffer of paths; NULL past the end. */
static inline const char *wb_path_at(const wb_buffer *paths, size_t index) {
    return index < paths->size / sizeof(char *) ? ((const char **)paths->data)[index] : NULL;
}

/* ---- Listing: output_files.c and output_folder.c -------------------------------------------- */

/* Takes a reference to the file's model. */
WB_CHECKED wb_status wb_output_add(wb_output *output, wb_output_file file, wb_error *err);
/* One file, or its shards and their index. */
WB_CHECKED wb_status wb_output_add_weights(wb_output *output, const wb_model *model,
                                           const char *path, wb_error *err);
/* These two list all the files for a planned model. */
WB_CHECKED wb_status wb_output_list_file(wb_output *output, const wb_model *model, const char *path,
                                         wb_error *err);
WB_CHECKED wb_status wb_output_list_folder(wb_output *output, wb_model *model, const char *path,
                                           wb_error *err);

/* ---- What it replaces: output_locks.c and output_history.c ---------------------------------- */

/* Whether a file of this name, beside `model_path`, is that model's in any form. */
bool wb_output_owns_name(const wb_output *output, const char *name);
/* Finds the stale files, and takes the locks. */
WB_CHECKED wb_status wb_output_lock(wb_output *output, wb_error *err);
void wb_output_unlock(wb_output *output);

/* Refuses to lose an HK history, and arranges to carry the model's. It leaves the output locked
 * only if it is in place, so that a long write holds up nobody. */
WB_CHECKED wb_status wb_output_guard_history(wb_output *output, const wb_model *planned,
                                             wb_error *err);
/* The refusals alone, for an output that is locked. */
WB_CHECKED wb_status wb_output_check_replaced(const wb_output *output, wb_error *err);

/* ---- Writing: output.c and output_commit.c -------------------------------------------------- */

/* Makes every refusal, and fills in the report. */
WB_CHECKED wb_status wb_output_measure(wb_output *output, wb_error *err);
/* Writes and syncs each file beside its destination. */
WB_CHECKED wb_status wb_output_stage(wb_output *output, wb_error *err);
/* Stages the files, checks again what they replace, and renames them. */
WB_CHECKED wb_status wb_output_commit(wb_output *output, wb_error *err);
/* All but the report. */
void wb_output_free(wb_output *output);

#endif
