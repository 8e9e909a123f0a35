#include "arch/converter.h"

#include <stdlib.h>

#include "base/bytes.h"

enum { COMPARED_AT_ONCE = 1 << 16 };

void wb_converter_start(wb_converter *converter, wb_error *err) {
    *converter = (wb_converter){.reading = {.err = err}};
    WB_THEN(&converter->reading, wb_report_new(&converter->report, err));
}

wb_status wb_converter_end(wb_converter *converter, const wb_model *result, wb_model **out) {
    WB_THEN(&converter->reading, wb_report_check(converter->report, converter->reading.err));
    wb_status status = wb_reading_end(&converter->reading, WB_OK);
    if (!status && out)
        *out = wb_model_retain(result);
    for (size_t i = 0; i < converter->tensors.size / sizeof(wb_tensor *); i++)
        wb_tensor_release(((wb_tensor **)converter->tensors.data)[i]);
    for (size_t i = 0; i < converter->models.size / sizeof(wb_model *); i++)
        wb_model_release(((wb_model **)converter->models.data)[i]);
    wb_buffer_free(&converter->tensors);
    wb_buffer_free(&converter->models);
    wb_report_free(converter->report);
    return status;
}

static bool push(wb_converter *converter, wb_buffer *list, const void *pointer) {
    if (wb_converter_failed(converter))
        return false;
    wb_buffer_put(list, (const void *)&pointer, sizeof pointer);
    converter->reading.arena.failed |= list->failed;
    return !list->failed;
}

const wb_tensor *wb_converter_hold(wb_converter *converter, wb_tensor *made,
                                   const wb_tensor *otherwise) {
    if (push(converter, &converter->tensors, made))
        return made;
    wb_tensor_release(made);
    return otherwise;
}

wb_model *wb_converter_keep(wb_converter *converter, wb_model *made) {
    if (push(converter, &converter->models, made))
        return made;
    wb_model_release(made);
    return NULL;
}

wb_model *wb_converter_model(wb_converter *converter, const wb_model *like) {
    wb_model *made = NULL;
    WB_THEN(&converter->reading, wb_model_new(like, &made, converter->reading.err));
    return wb_converter_keep(converter, made);
}

wb_model *wb_converter_copy(wb_converter *converter, const wb_model *like) {
    wb_model *copy = wb_converter_model(converter, like);
    WB_THEN(&converter->reading, wb_model_add_all(copy, like, converter->reading.err));
    return copy;
}

const wb_tensor *wb_converter_widen(wb_converter *converter, const wb_tensor *tensor) {
    wb_encoding_id id = tensor->form.encoding->id;
    if (id != WB_F16 && id != WB_BF16)
        return tensor;
    wb_tensor *wide = NULL;
    WB_THEN(&converter->reading,
            wb_tensor_encode(tensor, WB_ENCODING(WB_F32), NULL, &wide, converter->reading.err));
    return wb_converter_hold(converter, wide, tensor);
}

const wb_tensor *wb_converter_vector(wb_converter *converter, const wb_json *numbers) {
    if (wb_converter_failed(converter))
        return NULL;
    uint64_t count = 0;
    float *values = calloc(numbers->count + 1, sizeof *values);
    converter->reading.arena.failed |= !values;
    if (!values)
        return NULL;
    WB_JSON_EACH(item, numbers) {
        double number = 0;
        wb_json_to_double(item, &number);
        values[count++] = (float)number;
    }
    wb_tensor *made = NULL;
    wb_memory memory = {values, count * sizeof *values, free, values};
    converter->reading.status =
        wb_tensor_wrap(memory, WB_ENCODING(WB_F32), 1, &count, &made, converter->reading.err);
    return wb_converter_hold(converter, made, NULL);
}

void wb_converter_set(wb_converter *converter, wb_model *model, const char *key, wb_value value) {
    wb_reading *reading = &converter->reading;
    WB_THEN(reading, wb_model_set(model, WB_METADATA, wb_cstr(key), &value, reading->err));
}

void wb_converter_set_text(wb_converter *converter, wb_model *model, const char *key, wb_str text) {
    wb_converter_set(converter, model, key, wb_value_from_text(WB_TYPE_STRING, text));
}

void wb_converter_refuse(wb_converter *converter, const char *where, const char *cause) {
    wb_reading *reading = &converter->reading;
    WB_THEN(reading, wb_fail_hint(reading->err, WB_ERR_UNSUPPORTED, WB_HINT("names", "keep"),
                                  "%s: %s: to convert the tensors alone, pass", where, cause));
}

/* Stops at the first difference, which for unrelated tensors is at once. */
static wb_status compare(const wb_tensor *a, const wb_tensor *b, float *values, bool *same,
                         wb_error *err) {
    const wb_encoding *f32 = WB_ENCODING(WB_F32);
    for (uint64_t first = 0; *same && first < a->size; first += COMPARED_AT_ONCE) {
        size_t count = wb_min(COMPARED_AT_ONCE, a->size - first);
        WB_TRY(wb_tensor_read(a, first, count, f32, values, NULL, err));
        WB_TRY(wb_tensor_read(b, first, count, f32, values + count, NULL, err));
        *same = memcmp((const void *)values, (const void *)(values + count),
                       count * sizeof *values) == 0;
    }
    return WB_OK;
}

bool wb_converter_same(wb_converter *converter, const wb_tensor *a, const wb_tensor *b) {
    if (wb_converter_failed(converter) || !wb_form_same_shape(&a->form, &b->form))
        return false;
    if (wb_tensor_same_storage(a, b))
        return true;
    wb_error cause;
    bool same = true;
    float *values = malloc(2 * wb_min(COMPARED_AT_ONCE, a->size + 1) * sizeof *values);
    wb_status status = values ? compare(a, b, values, &same, &cause) : wb_fail_memory(&cause);
    free(values);
    /* Values that cannot be decoded, or that overflow an encoding, are simply not the same. */
    if (status && status != WB_ERR_UNSUPPORTED && status != WB_ERR_ARGUMENT &&
        status != WB_ERR_DATA) {
        *converter->reading.err = cause;
        converter->reading.status = status;
    }
    return same && !status;
}
