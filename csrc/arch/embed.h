/* Text files compiled into the library. Their paths start from csrc/. */
#ifndef WB_ARCH_EMBED_H
#define WB_ARCH_EMBED_H

#include <string.h>

#ifdef __APPLE__
#define WB_CONSTANT_SECTION "__TEXT,__const"
#else
#define WB_CONSTANT_SECTION ".rodata"
#endif

#define WB_EMBEDDED_FILE(path) ".incbin \"" path "\"\n.byte 0\n"

/* Declares `name` for this file: the text of each of `files` with a NUL, and then another NUL. */
#define WB_EMBED(name, files)                                                                   \
    __asm__(".pushsection " WB_CONSTANT_SECTION "\n" #name ":\n" files ".byte 0\n.popsection"); \
    __attribute__((visibility("hidden"))) extern const char name[] __asm__(#name)

#endif
