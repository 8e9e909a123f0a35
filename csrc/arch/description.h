/* Checking a family's description, so that a wrong one gets an error with its key. */
#ifndef WB_ARCH_DESCRIPTION_H
#define WB_ARCH_DESCRIPTION_H

#include "arch/family.h"

/* Before anything else is done with it: merging and matching take quadratic time. */
void wb_description_check_size(wb_fields description);
/* Checks the family's fields, and fills in its rules. */
void wb_description_read(wb_family *family);

#endif
