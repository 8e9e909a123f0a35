/* Matching a tensor's name with a family's rules, and spelling the names on a rule's other side. */
#ifndef WB_ARCH_MATCH_H
#define WB_ARCH_MATCH_H

#include "arch/family.h"

/* One use of a rule. */
typedef struct wb_match {
    const wb_tensor_rule *rule; /* NULL if none fits */
    uint32_t layer;
    wb_str leaf; /* what its * stands for */
} wb_match;

/* A Hugging Face name less the longest of the family's roots that it starts with. */
wb_str wb_without_root(const wb_family *family, wb_str name);
wb_str wb_usual_root(const wb_family *family);

/* A Hugging Face name must be without its root. Where rules of several forms lead to one GGUF name,
 * those that `forms` lists go first, and then those of no form. A variant is taken only if it is
 * listed. */
wb_match wb_match_name(const wb_family *family, const wb_scope *settings, wb_side side, wb_str name,
                       const wb_json *forms);
/* False for a name, without a root, that is outside the layers. */
bool wb_layer_of(const wb_family *family, wb_side side, wb_str name, uint32_t *layer);
/* Whether a rule fits one of the model's Hugging Face names. */
bool wb_matches_any(const wb_family *family, const wb_model *model);
/* Whether the rule holds in the scope's layer. */
bool wb_rule_applies(const wb_tensor_rule *rule, const wb_scope *settings);
bool wb_rule_has_experts(const wb_tensor_rule *rule, size_t index);
/* The name of the rule's tensor `index` on that side, without a root. */
wb_str wb_spell_name(const wb_family *family, const wb_match *match, wb_side side, size_t index,
                     uint64_t expert);

/* Whether a Hugging Face name is that of a constant, which both runtimes compute instead. */
bool wb_is_buffer(const wb_family *family, wb_str name);
/* What part of the model a Hugging Face tensor belongs to, if GGUF leaves that out; or NULL. */
const char *wb_dropped_part(const wb_family *family, const wb_scope *settings, wb_str name);

#endif
