/* The descriptions in families/ and the table of model types, which the assembler copies into the
 * library. */
#include "arch/embed.h"
#include "arch/family.h"
#include "weightbox_private.h"

#define FAMILY(name) WB_EMBEDDED_FILE("arch/families/" name ".json")

/* Where several share an architecture and nothing tells them apart, the first is taken. */
/* clang-format off */
WB_EMBED(wb_builtin_descriptions,
    FAMILY("decoder")
    FAMILY("partial_rope")
    FAMILY("experts")
    FAMILY("grouped_experts")
    FAMILY("qwen_experts")
    FAMILY("gated_expert")
    FAMILY("qwen_vision")
    FAMILY("llama")
    FAMILY("ministral3")
    FAMILY("granite")
    FAMILY("smollm3")
    FAMILY("olmo2")
    FAMILY("olmo3")
    FAMILY("lfm2")
    FAMILY("phi3")
    FAMILY("glm4")
    FAMILY("glm4_moe")
    FAMILY("deepseek_v3")
    FAMILY("qwen2")
    FAMILY("qwen3")
    FAMILY("qwen2_moe")
    FAMILY("qwen3_moe")
    FAMILY("qwen2_vl")
    FAMILY("qwen3_vl")
    FAMILY("qwen3_vl_moe")
    FAMILY("qwen3_5")
    FAMILY("qwen3_5_moe")
    FAMILY("mixtral")
    FAMILY("gpt_oss")
    FAMILY("gpt2")
    FAMILY("gemma2")
    FAMILY("gemma3")
    FAMILY("gemma4")
    FAMILY("bert")
);
WB_EMBED(wb_builtin_model_types, WB_EMBEDDED_FILE("arch/model_types.json"));
/* clang-format on */

const char *wb_model_types(void) {
    return wb_builtin_model_types;
}

wb_str wb_builtin_description(size_t index) {
    const char *text = wb_builtin_descriptions;
    for (; *text && index; index--)
        text += strlen(text) + 1;
    return wb_cstr(text);
}

const char *wb_family_description(size_t index) {
    wb_str text = wb_builtin_description(index);
    return text.size ? text.data : NULL;
}
