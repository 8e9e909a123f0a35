/* Which tiers a kernel test walks. */
#ifndef WB_TESTS_TIERS_H
#define WB_TESTS_TIERS_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cpu.h"

/* All that the processor supports, or only the one that WEIGHTBOX_ISA names: emulators are slow.
 * Prints each once, which is how the emulators' scripts know that theirs was reached. */
static inline bool tier_is_tested(wb_tier tier) {
    static bool announced[WB_TIER_COUNT];
    const char *only = getenv("WEIGHTBOX_ISA");
    if (!wb_cpu_supports(tier) || (only && *only && strcmp(only, wb_tier_name(tier)) != 0))
        return false;
    if (!announced[tier])
        printf("testing %s\n", wb_tier_name(tier));
    announced[tier] = true;
    return true;
}

/* Runs the next statement with each such `tier` in use. */
#define EACH_TIER                                        \
    for (wb_tier tier = 0; tier < WB_TIER_COUNT; tier++) \
        if (tier_is_tested(tier) && (wb_cpu_use(tier), true))

#endif
