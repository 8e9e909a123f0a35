/* The tensors that adapters have changed, in a float type of the caller's choosing. */
#include "compute/encode.h"
#include "compute/update.h"
#include "model/ties.h"

/* The result keeps the companions, so that a later rounding is still the only one, and measured. */
static wb_status encode_changed(const wb_tensor *tensor, wb_str name, const wb_encoding *to,
                                wb_tensor **out, wb_error *err) {
    const wb_tensor *exact = wb_tensor_exact(tensor);
    wb_tensor *encoded;
    WB_TRY(wb_tensor_recode(exact, to, &encoded, err));
    wb_status status = wb_tensor_relabel(encoded, name, &encoded->form, out, err);
    if (!status) {
        (*out)->unrounded = encoded == exact ? NULL : wb_tensor_retain(exact);
        (*out)->unadapted = wb_tensor_retain(tensor->unadapted);
    }
    wb_tensor_release(encoded);
    return status;
}

typedef struct recoding {
    const wb_encoding *to;
    wb_tie_keeper ties;
    wb_model *result;
} recoding;

static wb_status encode_once(recoding *job, const wb_tensor *tensor, wb_tensor **out,
                             wb_error *err) {
    const wb_tensor *shared = wb_tie_keeper_shared(&job->ties, tensor, job->result, job->to);
    if (shared)
        return wb_tensor_rename(shared, tensor->name, out, err);
    const wb_tensor *merged = wb_tie_keeper_merged(&job->ties, tensor);
    WB_TRY(wb_ties_add(&job->ties.encoded, tensor, err));
    return encode_changed(merged ? merged : tensor, tensor->name, job->to, out, err);
}

static wb_status add_tensors(recoding *job, const wb_model *model, wb_error *err) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        WB_TRY(wb_tie_keeper_show(&job->ties, tensor, err));
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        wb_tensor *next;
        if (tensor->unadapted && tensor->form.encoding != job->to)
            WB_TRY(encode_once(job, tensor, &next, err));
        else
            next = wb_tensor_retain(tensor);
        WB_TRY(wb_model_adopt(job->result, next, err));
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
    recoding job = {.to = to};
    WB_TRY(wb_model_new(model, &job.result, err));
    wb_status status = add_tensors(&job, model, err);
    wb_tie_keeper_free(&job.ties);
    if (status)
        wb_model_release(job.result);
    else
        *out = job.result;
    return status;
}
