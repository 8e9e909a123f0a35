#include "os/clock.h"

#include <time.h>

uint64_t wb_unix_seconds(void) {
    struct timespec now;
    return timespec_get(&now, TIME_UTC) && now.tv_sec > 0 ? (uint64_t)now.tv_sec : 0;
}
