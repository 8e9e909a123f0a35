#include "arch/labels.h"

void wb_label_model(wb_converter *converter, const wb_model *from, wb_model *to) {
    (void)converter, (void)from, (void)to;
}
