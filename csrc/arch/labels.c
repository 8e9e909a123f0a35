#include "arch/labels.h"

#include <inttypes.h>
#include <math.h>

#include "base/bytes.h"
#include "base/text.h"

/* With two significant digits or more, as in "135M" and "1.7B". */
static const char *count_as_text(wb_reading *reading, uint64_t count) {
    double scaled = (double)count / 1000;
    const char *unit = "KMBT";
    for (; scaled >= 999.5 && unit[1]; unit++)
        scaled /= 1000;
    long tenths = lround(scaled * 10);
    if (tenths >= 100)
        return wb_reading_printf(reading, "%ld%c", lround(scaled), *unit);
    return wb_reading_printf(reading, "%ld.%ld%c", tenths / 10, tenths % 10, *unit);
}

/* "8x7B" means eight experts, and that many weights with one of them. */
static const char *size_label(wb_reading *reading, const wb_model *model) {
    uint64_t weights = 0, experts = 0;
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        bool stacked = tensor->size && tensor->form.ndim > 1 &&
                       wb_str_find(tensor->name, "_exps.") != SIZE_MAX;
        experts = stacked ? tensor->form.shape[0] : experts;
        weights += stacked ? tensor->size / experts : tensor->size;
    }
    const char *count = count_as_text(reading, weights);
    return experts ? wb_reading_printf(reading, "%" PRIu64 "x%s", experts, count) : count;
}

static void set_if_absent(wb_converter *converter, wb_model *model, const char *key, wb_str text) {
    if (text.size && wb_utf8_valid(text) && !wb_model_lookup(model, WB_METADATA, wb_cstr(key)))
        wb_converter_set_text(converter, model, key, text);
}

void wb_label_model(wb_converter *converter, const wb_model *from, wb_model *to) {
    wb_reading *reading = &converter->reading;
    set_if_absent(converter, to, "general.type", wb_cstr("model"));
    set_if_absent(converter, to, "general.name",
                  from->folder_name.size ? from->folder_name : wb_cstr(converter->family.name));
    wb_converter_set_text(converter, to, "general.size_label", wb_cstr(size_label(reading, to)));
}
