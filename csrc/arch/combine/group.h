/* The models of a combination, under the names of the one that leads. */
#ifndef WB_ARCH_COMBINE_GROUP_H
#define WB_ARCH_COMBINE_GROUP_H

#include "arch/converter.h"

typedef struct wb_member {
    const wb_model *model;
    const char *label;          /* for messages */
    const wb_model *arranged;   /* unpacked, and under the lead's names */
    const wb_tensor *embedding; /* of those, or NULL */
} wb_member;

/* Start the converter, and set the first group of fields and each member's model and label. */
typedef struct wb_group {
    wb_converter converter;
    wb_member *members; /* the models, and then perhaps a base */
    size_t count, model_count;
    const wb_member *lead;  /* gives the result its names, settings and tokenizer */
    const wb_model *before; /* settings that are the same as this one's are no loss; may be NULL */

    wb_str head;     /* the name of the head, if any member stores one and all have an embedding */
    bool stays_tied; /* each member's head is its embedding */
    bool unties;     /* the lead's is, but not that of another */
} wb_group;

/* Arranges the members, and refuses those that do not line up. */
void wb_group_line_up(wb_group *group);
/* A member's embedding stands in for a head that it does not store. */
const wb_tensor *wb_group_tensor(const wb_group *group, const wb_member *member, wb_str name);
/* Whether it is a buffer that follows from the config, which not every file stores. */
bool wb_group_is_constant(const wb_group *group, wb_str name);

/* A model without tensors that has the lead's settings. It refuses other vocabularies, and reports
 * the other models' settings that differ. NULL after a failure. */
wb_model *wb_group_settings(wb_group *group);

#endif
