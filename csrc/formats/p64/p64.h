/* The parts of the P64 format, and what its reader knows about an opened file. */
#ifndef WB_FORMATS_P64_P64_H
#define WB_FORMATS_P64_P64_H

#include "formats/format.h"
#include "formats/p64/hparams.h"
#include "formats/p64/names.h"
#include "formats/p64/tokenizer.h"

/* A model's `native`. Every offset in it has been checked. */
typedef struct wb_p64_file {
    wb_str bytes; /* all of a local file, and of a remote one what precedes the blobs */
    size_t size;
    wb_p64_header header;
    wb_p64_profile profile;
    uint32_t layers;
    wb_p64_entry *entries; /* in the order of the model's tensors */
    wb_p64_hparams hparams;
    wb_p64_tokenizer tokenizer;
    wb_str extension; /* the record, or empty */
} wb_p64_file;

/* NULL unless the model, which may itself be NULL, was opened from a P64 file. */
const wb_p64_file *wb_p64_file_of(const wb_model *model);

WB_CHECKED wb_status wb_p64_read(wb_model *model, const wb_open_options *options, wb_error *err);
/* Fills the model's WB_HEADER. */
WB_CHECKED wb_status wb_p64_describe(wb_model *model, const wb_p64_file *file, wb_error *err);
/* The file's bytes, as a source that can be prepared only if every blob matches its checksum.
 * NULL when memory runs out. */
wb_source *wb_p64_gate(const wb_source *bytes, const wb_p64_file *file);
WB_CHECKED wb_status wb_p64_verify(const wb_model *model, const wb_model *source,
                                   const wb_verify_options *options, wb_report *report,
                                   wb_error *err);
WB_CHECKED wb_status wb_p64_pair(const wb_model *model, const wb_model *source, size_t *originals,
                                 wb_error *err);
WB_CHECKED wb_status wb_p64_check_parity(const wb_model *model, const wb_model *source,
                                         wb_report *report, wb_error *err);
WB_CHECKED wb_status wb_p64_note_left_behind(const wb_model *origin, wb_role_finder *find_role,
                                             wb_report *report, wb_error *err);
WB_CHECKED wb_status wb_p64_choose(const wb_model *model, const wb_tensor *tensor,
                                   const wb_write_options *options, wb_role_finder *find_role,
                                   const wb_encoding **out, wb_error *err);
WB_CHECKED wb_status wb_p64_write(const wb_model *model, const wb_write_options *options,
                                  wb_sink *sink, wb_error *err);

/* Entry 0 is the metadata's, and entry i + 1 that of blob i. */
static inline uint32_t wb_p64_checksum(const wb_p64_file *file, size_t index) {
    return wb_load_u32(file->bytes.data + file->header.checksums + 4 * index);
}

/* Empty unless the file has one that is filled in, which upstream's FFN profiles do not. */
static inline wb_str wb_p64_schedule_bytes(const wb_p64_file *file) {
    if (!(file->header.flags & WB_P64_LAYER_SCHEDULE) || file->layers == 0)
        return (wb_str){"", 0};
    wb_str rows = {file->bytes.data + file->header.schedule, (size_t)file->layers * WB_P64_RECORD};
    return wb_p64_all_zero(rows) ? (wb_str){"", 0} : rows;
}

#endif
