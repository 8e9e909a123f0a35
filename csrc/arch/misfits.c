#include "arch/misfits.h"

#include "arch/fields.h"
#include "base/bytes.h"
#include "base/text.h"
#include "model/model.h"

wb_status wb_model_refuse_rotated(const wb_model *model, wb_error *err) {
    wb_str key;
    for (size_t i = 0; i < wb_model_entry_count(model, WB_METADATA); i++)
        if (wb_model_entry(model, WB_METADATA, i, &key) &&
            wb_str_starts_with(key, "prism.hadamard."))
            return wb_fail(err, WB_ERR_UNSUPPORTED,
                           "%s: its weights are stored rotated ('%.*s'), so neither adapters nor "
                           "transformers' weights fit them: use the model that it was made from",
                           wb_model_label(model), WB_SHOW(key));
    return WB_OK;
}

static const wb_tensor *find_with(const wb_model *model, const char *part) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (wb_str_find(tensor->name, part) != SIZE_MAX)
            break;
    return tensor;
}

wb_status wb_model_refuse_unmerged(const wb_model *model, wb_error *err) {
    const wb_tensor *factor = find_with(model, ".lora_");
    if (!factor)
        return WB_OK;
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "%s: it was saved with an unmerged LoRA in it ('%.*s'), which holds the "
                   "fine-tune: call PEFT's merge_and_unload() before saving, or give its tensors "
                   "and the adapter's config to append_lora, on the base model",
                   wb_model_label(model), WB_SHOW(factor->name));
}

static bool is_mlx_mark(const wb_tensor *tensor) {
    static const char *const parts[] = {".switch_mlp.", ".switch_glu.", ".experts.gate_proj.",
                                        ".embed_q."};
    const wb_form *form = &tensor->form;
    for (size_t i = 0; i < WB_COUNT(parts); i++)
        if (wb_str_find(tensor->name, parts[i]) != SIZE_MAX)
            return true;
    /* GPT-2, whose matrices it transposes. */
    if (wb_str_is(tensor->name, "model.h.0.attn.c_attn.weight"))
        return true;
    /* A kernel with its channels last. In Qwen, that also says that 1 is added to the norms. */
    return wb_str_find(tensor->name, "conv") != SIZE_MAX && form->ndim == 3 && form->shape[1] > 1 &&
           form->shape[2] == 1;
}

const wb_tensor *wb_model_mlx_mark(const wb_model *model) {
    const wb_tensor *tensor;
    if (!wb_str_is(wb_model_text(model, "format"), "mlx"))
        return NULL;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (is_mlx_mark(tensor))
            break;
    return tensor;
}
