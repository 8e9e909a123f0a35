/* The one function that Debian's libzstd wants and musl lacks. Only its diagnostics call it. */
#include <stdlib.h>

void fprintf_chk(void) __asm__("__fprintf_chk");

void fprintf_chk(void) {
    abort();
}
