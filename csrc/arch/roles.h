/* What a tensor is, judged by its name alone. wb_role_of, in weightbox.h, is the public answer. */
#ifndef WB_ARCH_ROLES_H
#define WB_ARCH_ROLES_H

#include "weightbox.h"

/* Roles that do one job, whether for one expert, for all of them or fused with another. */
typedef enum wb_role_group {
    WB_GROUP_OTHER,
    WB_GROUP_EMBEDDING,
    WB_GROUP_HEAD,
    WB_GROUP_QUERY,
    WB_GROUP_KEY,
    WB_GROUP_VALUE, /* and any fused projection that gives the values */
    WB_GROUP_ATTENTION_OUTPUT,
    WB_GROUP_GATE,
    WB_GROUP_UP,
    WB_GROUP_DOWN,
    WB_GROUP_COUNT
} wb_role_group;

wb_role_group wb_role_group_of(wb_str name);
/* The role's name by the common words alone, which are GGUF's and those of Llama's and Qwen's
 * checkpoints. Other tools know no more, so a file that must equal theirs asks this. */
wb_str wb_common_role_of(wb_str name);
/* Whether llama.cpp keeps the tensor of this GGUF name in floats, even if it is a matrix. */
bool wb_role_is_never_quantized(wb_str name);
/* Whether it is a convolution along the tokens, which llama.cpp runs only in f32. */
bool wb_role_is_convolution(wb_str name);

#endif
