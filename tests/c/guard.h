/* Memory between two pages that fault, so that any access outside it ends the program. */
#ifndef WB_TESTS_GUARD_H
#define WB_TESTS_GUARD_H

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

typedef struct guarded {
    uint8_t *start, *end;
} guarded;

/* At least `size` bytes, which last until the program ends. */
static inline guarded guarded_new(size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE), inner = (size + page - 1) / page * page;
    int zeros = open("/dev/zero", O_RDONLY);
    uint8_t *map = mmap(NULL, inner + 2 * page, PROT_NONE, MAP_PRIVATE, zeros, 0);
    CHECK(map != MAP_FAILED && close(zeros) == 0);
    CHECK(mprotect(map + page, inner, PROT_READ | PROT_WRITE) == 0);
    return (guarded){map + page, map + page + inner};
}

#endif
