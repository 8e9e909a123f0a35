/* wb_combine, for a caller that names the models and knows more about them. */
#ifndef WB_ARCH_COMBINE_COMBINE_H
#define WB_ARCH_COMBINE_COMBINE_H

#include "arch/combine/group.h"
#include "arch/combine/methods.h"

/* The group has a base if the method needs one. The converter holds the result, and its report has
 * the losses. NULL after a failure. */
wb_model *wb_group_combine(wb_group *group, const wb_method *method, const wb_formula *formula,
                           const wb_run *run);

#endif
