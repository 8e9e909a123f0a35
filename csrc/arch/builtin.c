/* The descriptions in families/, which the assembler copies into the library. */
#include "arch/embed.h"
#include "arch/family.h"

#define FAMILY(name) WB_EMBEDDED_FILE("arch/families/" name ".json")

/* Where several share an architecture and nothing tells them apart, the first is taken. */
/* clang-format off */
WB_EMBED(wb_builtin_descriptions,
    FAMILY("decoder")
    FAMILY("llama")
    FAMILY("qwen2")
    FAMILY("qwen3")
    FAMILY("gpt2")
);
/* clang-format on */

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
