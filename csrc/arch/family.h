/* A family of models is a JSON description, which docs/describing-a-family.md specifies. Those in
 * families/ are compiled in, and a model may carry one more. */
#ifndef WB_ARCH_FAMILY_H
#define WB_ARCH_FAMILY_H

#include "arch/expression.h"

#define WB_ARCHITECTURE_KEY "general.architecture"
#define WB_HF_PREFIX "hf." /* of the keys that keep what a GGUF needs to become a folder again */
#define WB_EMBEDDING "token_embd.weight"
#define WB_HEAD "output.weight"

enum { WB_MOST_IN_RULE = 8 };

/* The two conventions. They index what a rule has on each side. */
typedef enum wb_side { WB_HF, WB_GGUF } wb_side;

/* Joins some tensors on each side. In a pattern, {expert} stands for each expert's number, and a
 * final * for "weight" and for "bias". */
typedef struct wb_tensor_rule {
    wb_str patterns[2][WB_MOST_IN_RULE]; /* less the root, and the prefix of a layer */
    size_t counts[2];
    bool in_layer;
    bool is_variant;  /* of the rule before it: the same names, for tensors of another shape */
    wb_fields fields; /* the rest of what the description says of it */
} wb_tensor_rule;

typedef struct wb_family {
    wb_fields fields; /* with all that it extends */
    const char *name, *architecture;
    const wb_tensor_rule *rules;
    size_t rule_count;
} wb_family;

/* The built-in descriptions by position, those that are only for extending included. */
wb_str wb_builtin_description(size_t index); /* empty past the end */

/* Each gives false, and leaves `out` alone, if no family fits. All live in the reading's arena. */
bool wb_family_of_config(wb_fields config, const wb_model *model, wb_family *out);
bool wb_family_of_metadata(wb_reading *reading, const wb_model *model, wb_family *out);

/* Checks a description, and lets the model and those made like it use it. */
WB_CHECKED wb_status wb_model_describe(wb_model *model, wb_str text, const char *path,
                                       wb_error *err);

/* Whether the config is that of a larger model, of which the family is the text part. */
bool wb_family_is_wrapped(const wb_family *family, wb_fields config);
/* The part of a config that describes the family's model. */
wb_fields wb_family_text_config(const wb_family *family, wb_fields config);
/* Whether the head is the embedding: as the config says, or else as is usual in the family. */
bool wb_family_ties_head(const wb_family *family, wb_fields config);

/* One of the original folder's JSON files, as a file or under its key; empty if it is neither. */
wb_fields wb_stored_file(wb_reading *reading, const wb_model *model, const char *name);

wb_scope wb_scope_of_config(const wb_family *family, wb_fields text_config);
wb_scope wb_scope_of_metadata(const wb_family *family, const wb_model *model);

/* Whether the tensors are named as llama.cpp names them. */
bool wb_has_gguf_names(const wb_model *model);

#endif
