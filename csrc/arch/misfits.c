#include "arch/misfits.h"

#include "arch/fields.h"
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
