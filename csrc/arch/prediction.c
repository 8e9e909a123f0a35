#include "arch/prediction.h"

#include "arch/match.h"

static const char *key_of(const wb_scope *settings, const char *suffix) {
    return wb_reading_printf(settings->fields.reading, "%s%s", settings->prefix, suffix);
}

static const char *prediction_key(const wb_scope *settings) {
    return key_of(settings, "nextn_predict_layers");
}

uint32_t wb_main_layers(const wb_scope *settings) {
    uint32_t all = wb_field_count(settings->fields, key_of(settings, "block_count"), WB_REQUIRED);
    uint32_t extra = wb_field_index(settings->fields, prediction_key(settings), 0);
    if (extra < all)
        return all - extra;
    wb_field_wrong(settings->fields, prediction_key(settings), "less than block_count");
    return all;
}

const wb_model *wb_without_prediction_layers(wb_converter *converter, const wb_model *model) {
    wb_reading *reading = &converter->reading;
    wb_scope scope = wb_scope_of_metadata(&converter->family, model);
    if (!wb_is_true(wb_field(scope.fields, prediction_key(&scope))))
        return model;
    uint32_t count = wb_main_layers(&scope), layer;
    wb_model *to = wb_converter_model(converter, model);
    wb_converter_set(converter, to, key_of(&scope, "block_count"),
                     wb_value_from_int(WB_TYPE_U32, count));
    wb_converter_set(converter, to, prediction_key(&scope), wb_value_from_int(WB_TYPE_U32, 0));
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (!wb_layer_of(&converter->family, WB_GGUF, tensor->name, &layer) || layer < count)
            WB_THEN(reading, wb_model_add(to, tensor->name, tensor, reading->err));
    return wb_converter_failed(converter) ? model : to;
}
