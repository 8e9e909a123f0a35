/* A tensor as torch stores it: a shape and strides laid over a storage, which others may share. */
#ifndef WB_FORMATS_PYTORCH_VIEW_H
#define WB_FORMATS_PYTORCH_VIEW_H

#include "formats/pytorch/pickle.h"
#include "model/tensor.h"

typedef struct wb_torch_view {
    wb_str name;
    wb_form form;
    wb_str storage;                        /* its bytes are the archive's entry "data/<storage>" */
    uint64_t storage_size;                 /* in bytes */
    uint64_t offset, strides[WB_MAX_RANK]; /* in elements */
} wb_torch_view;

/* Whether the object is torch's call that rebuilds a dense tensor or parameter. */
bool wb_torch_is_tensor(const wb_object *object);
/* Reads such a call, all but the name, and checks that every element lies in the storage. */
WB_CHECKED wb_status wb_torch_view_parse(const wb_object *object, wb_torch_view *out,
                                         wb_error *err);
/* The view's elements in C order, from a storage that is in memory. If they lie in that order, this
 * is a slice of the storage. NULL when memory runs out. */
wb_source *wb_torch_view_source(const wb_torch_view *view, const wb_source *storage);

#endif
