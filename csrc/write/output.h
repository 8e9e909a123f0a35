/* The files that one write produces. They are listed, then measured, then written together. */
#ifndef WB_WRITE_OUTPUT_H
#define WB_WRITE_OUTPUT_H

#include "formats/format.h"

typedef struct wb_output_file {
    const char *path;
    wb_model *model; /* a whole model or one shard, owned; NULL for a file of plain `bytes` */
    wb_shard shard;
    wb_str bytes;
} wb_output_file;

typedef struct wb_output {
    const wb_format *format;
    const wb_write_options *options;
    wb_report *report;
    wb_arena arena;
    wb_buffer files;        /* of wb_output_file; the first holds the metadata and the history */
    wb_buffer stale;        /* of paths: what is left of an older model of this name */
    wb_buffer new_folders;  /* of paths: to create first, in this order */
    wb_buffer locks;        /* of wb_file pointers, owned: the files that will be replaced */
    const wb_file *history; /* see wb_sink */
} wb_output;

static inline wb_output_file *wb_output_file_at(const wb_output *output, size_t index) {
    return index < output->files.size / sizeof(wb_output_file)
               ? (wb_output_file *)output->files.data + index
               : NULL;
}

static inline const char *wb_output_stale_at(const wb_output *output, size_t index) {
    return index < output->stale.size / sizeof(char *) ? ((const char **)output->stale.data)[index]
                                                       : NULL;
}

/* Takes a reference to the file's model. */
WB_CHECKED wb_status wb_output_add(wb_output *output, wb_output_file file, wb_error *err);
/* Lists the files for a planned model: its shards and index, or all of a folder. */
WB_CHECKED wb_status wb_output_list_file(wb_output *output, const wb_model *model, const char *path,
                                         wb_error *err);
WB_CHECKED wb_status wb_output_list_folder(wb_output *output, wb_model *model, const char *path,
                                           wb_error *err);

/* Locks `path` until the output is freed. `*out`, which is borrowed, is NULL without a file. */
WB_CHECKED wb_status wb_output_lock(wb_output *output, const char *path, const wb_file **out,
                                    wb_error *err);
/* Locks what will be replaced, refuses to lose an HK history, and arranges to carry the model's. */
WB_CHECKED wb_status wb_output_guard_history(wb_output *output, const wb_model *planned,
                                             wb_error *err);

/* Makes every refusal, and fills in the report. */
WB_CHECKED wb_status wb_output_measure(wb_output *output, wb_error *err);
WB_CHECKED wb_status wb_output_commit(wb_output *output, wb_error *err);
/* All but the report. */
void wb_output_free(wb_output *output);

#endif
