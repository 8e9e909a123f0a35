/* The time of day. */
#ifndef WB_OS_CLOCK_H
#define WB_OS_CLOCK_H

#include <stdint.h>

uint64_t wb_unix_seconds(void);
uint64_t wb_unix_milliseconds(void);

#endif
