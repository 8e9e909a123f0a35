/* PyTorch's checkpoint: a zip archive whose entries lie in one folder of any name. "data.pkl" is a
 * pickle of what was saved, and "data/<key>" has the raw bytes of each storage that it names. */
#ifndef WB_FORMATS_PYTORCH_PYTORCH_H
#define WB_FORMATS_PYTORCH_PYTORCH_H

#include "formats/format.h"
#include "formats/pytorch/contents.h"
#include "formats/pytorch/zip.h"

#define WB_TORCH_PICKLE "data.pkl"
#define WB_TORCH_STORAGES "data/"

/* What the reader leaves in `model->native`. */
typedef struct wb_torch_notes {
    wb_zip zip;
    const wb_tensor **users; /* for each entry, the first tensor that lies in it, or NULL */
    const wb_torch_foreign *foreign;
    size_t foreign_count;
    uint64_t unread_bytes; /* of the storages that only foreign objects use */
} wb_torch_notes;

/* An entry's name without the archive's folder. */
wb_str wb_torch_entry_name(wb_str name);

/* Fills the model from a checkpoint that is in memory. The metadata points into `archive`, which
 * the model must keep. */
WB_CHECKED wb_status wb_torch_read(wb_model *model, const wb_source *archive, wb_error *err);
/* The error for an archive that has lost its end. It may add to the model's metadata. */
wb_status wb_torch_fail_cut(wb_model *model, wb_str archive, wb_error *err);

#endif
