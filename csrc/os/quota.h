/* The share of processor time that Linux's control groups allow, as in a container. */
#ifndef WB_OS_QUOTA_H
#define WB_OS_QUOTA_H

#include <stdint.h>

/* The tightest quota of this process's group and those above it, in processors, rounded up;
 * UINT64_MAX if there is none. `root` is put before every path: "" but in tests. */
uint64_t wb_processor_quota(const char *root);

#endif
