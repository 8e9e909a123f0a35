/* A model whose tensors have names of the caller's choosing. */
#include "model/model.h"

static wb_status index_renamings(const wb_model *model, const wb_renaming *renamings, size_t count,
                                 wb_index *by_name, wb_error *err) {
    for (size_t i = 0; i < count; i++) {
        const wb_tensor *tensor;
        size_t earlier;
        WB_TRY(wb_model_get(model, renamings[i].from, &tensor, err));
        WB_TRY(wb_index_add(by_name, tensor->name, i, &earlier, err));
        if (earlier != WB_ABSENT)
            return wb_fail(err, WB_ERR_ARGUMENT, "'%.*s' is renamed twice", WB_SHOW(tensor->name));
    }
    return WB_OK;
}

static wb_status add_renamed(const wb_model *model, const wb_renaming *renamings,
                             const wb_index *by_name, wb_model *renamed, wb_error *err) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        size_t position = wb_index_find(by_name, tensor->name);
        wb_str name = position == WB_ABSENT ? tensor->name : renamings[position].to;
        size_t holder = wb_index_find(&renamed->names, name);
        if (holder != WB_ABSENT)
            return wb_fail(err, WB_ERR_ARGUMENT, "'%.*s' and '%.*s' would both be named '%.*s'",
                           WB_SHOW(wb_model_tensor(model, holder)->name), WB_SHOW(tensor->name),
                           WB_SHOW(name));
        WB_TRY(wb_model_add(renamed, name, tensor, err));
    }
    return WB_OK;
}

wb_status wb_model_rename(const wb_model *model, const wb_renaming *renamings, size_t count,
                          wb_model **out, wb_error *err) {
    wb_model *unpacked, *renamed = NULL;
    wb_index by_name = {0};
    /* A weight that lost its scales' name would pass for one without any. */
    WB_TRY(wb_model_unpack(model, &unpacked, err));
    wb_status status = index_renamings(unpacked, renamings, count, &by_name, err);
    if (!status)
        status = wb_model_new(unpacked, &renamed, err);
    if (!status)
        status = add_renamed(unpacked, renamings, &by_name, renamed, err);
    wb_index_free(&by_name);
    wb_model_release(unpacked);
    if (status)
        wb_model_release(renamed);
    else
        *out = renamed;
    return status;
}
