/* The tensors that adapters have changed, in a float type of the caller's choosing. */
#include "compute/encode.h"
#include "compute/update.h"

/* The result keeps the companions, so that a later rounding is still the only one, and measured. */
static wb_status encode_changed(const wb_tensor *tensor, const wb_encoding *to, wb_tensor **out,
                                wb_error *err) {
    const wb_tensor *exact = tensor->unrounded ? tensor->unrounded : tensor;
    wb_tensor *encoded;
    WB_TRY(wb_tensor_recode(exact, to, &encoded, err));
    wb_status status = wb_tensor_relabel(encoded, tensor->name, &encoded->form, out, err);
    if (!status) {
        (*out)->unrounded = encoded == exact ? NULL : wb_tensor_retain(exact);
        (*out)->unadapted = wb_tensor_retain(tensor->unadapted);
    }
    wb_tensor_release(encoded);
    return status;
}

static wb_status add_tensors(const wb_model *model, const wb_encoding *to, wb_model *result,
                             wb_error *err) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        wb_tensor *next;
        if (tensor->unadapted && tensor->form.encoding != to)
            WB_TRY(encode_changed(tensor, to, &next, err));
        else
            next = wb_tensor_retain(tensor);
        WB_TRY(wb_model_adopt(result, next, err));
    }
    return WB_OK;
}

wb_status wb_model_encode_changed(const wb_model *model, const wb_encoding *to, wb_model **out,
                                  wb_error *err) {
    if (!to) {
        *out = wb_model_retain(model);
        return WB_OK;
    }
    if (to->id != WB_F32 && to->id != WB_F16 && to->id != WB_BF16)
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "a checkout's encoding is f32, f16 or bf16, not %s: a merge takes any",
                       to->name);
    wb_model *result;
    WB_TRY(wb_model_new(model, &result, err));
    wb_status status = add_tensors(model, to, result, err);
    if (status)
        wb_model_release(result);
    else
        *out = result;
    return status;
}
