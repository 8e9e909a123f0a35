/* Flattens what a checkpoint's pickle holds. Nested dicts, lists and tuples give dotted names, and
 * each leaf is a tensor, a plain value or a foreign object. */
#ifndef WB_FORMATS_PYTORCH_CONTENTS_H
#define WB_FORMATS_PYTORCH_CONTENTS_H

#include "formats/pytorch/view.h"
#include "model/model.h"

typedef struct wb_torch_foreign {
    wb_str name, type; /* the type is like "argparse.Namespace" */
} wb_torch_foreign;

/* Zero-initialise it. The caller frees both buffers. */
typedef struct wb_torch_contents {
    wb_buffer views;   /* of wb_torch_view */
    wb_buffer foreign; /* of wb_torch_foreign */
} wb_torch_contents;

/* The plain values become the model's metadata, and all names live in its arena. `pickle_size`
 * bounds how much the objects may expand to. */
WB_CHECKED wb_status wb_torch_flatten(const wb_object *root, size_t pickle_size, wb_model *model,
                                      wb_torch_contents *out, wb_error *err);

#endif
