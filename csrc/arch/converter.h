/* What the steps of one conversion share. A failure is kept in the reading, and after it each step
 * does nothing, so they are written one after another and checked once. */
#ifndef WB_ARCH_CONVERTER_H
#define WB_ARCH_CONVERTER_H

#include "arch/family.h"
#include "model/report.h"

typedef struct wb_converter {
    wb_reading reading;
    wb_family family;
    wb_report *report;         /* for the losses and fallbacks */
    wb_buffer tensors, models; /* of pointers: what the steps made, released at the end */
} wb_converter;

void wb_converter_start(wb_converter *converter, wb_error *err);
/* Unless `out` is NULL or there was a failure, it gets a reference to `result`. */
WB_CHECKED wb_status wb_converter_end(wb_converter *converter, const wb_model *result,
                                      wb_model **out);

static inline bool wb_converter_failed(wb_converter *converter) {
    return wb_reading_check(&converter->reading) != WB_OK;
}

/* Takes over a tensor that a call has just made. After a failure it gives `otherwise`. */
const wb_tensor *wb_converter_hold(wb_converter *converter, wb_tensor *made,
                                   const wb_tensor *otherwise);
/* The same for a model; NULL after a failure. */
wb_model *wb_converter_keep(wb_converter *converter, wb_model *made);
/* A model without tensors, as from wb_model_new; NULL after a failure. */
wb_model *wb_converter_model(wb_converter *converter, const wb_model *like);
/* The same, with the tensors of `like`. */
wb_model *wb_converter_copy(wb_converter *converter, const wb_model *like);
/* A vector of f32, from a list of numbers; NULL after a failure. */
const wb_tensor *wb_converter_vector(wb_converter *converter, const wb_json *numbers);
/* An f16 or bf16 tensor as f32, and any other as it is. */
const wb_tensor *wb_converter_widen(wb_converter *converter, const wb_tensor *tensor);

void wb_converter_set(wb_converter *converter, wb_model *model, const char *key, wb_value value);
void wb_converter_set_text(wb_converter *converter, wb_model *model, const char *key, wb_str text);
/* Refuses with the advice that always leads to a file: to keep the names. */
void wb_converter_refuse(wb_converter *converter, const char *where, const char *cause);
/* Whether the values are equal. */
bool wb_converter_same(wb_converter *converter, const wb_tensor *a, const wb_tensor *b);

#endif
