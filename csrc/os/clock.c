#include "os/clock.h"

#include <time.h>

uint64_t wb_unix_milliseconds(void) {
    struct timespec now;
    if (!timespec_get(&now, TIME_UTC) || now.tv_sec <= 0)
        return 0;
    return (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
}

uint64_t wb_unix_seconds(void) {
    return wb_unix_milliseconds() / 1000;
}
