/* Everyday jobs, done through the public header. Each builds on the files that the ones before it
 * left in the working directory, checks its own results, and passes on the first failure. */
#ifndef WB_TESTS_SCENARIOS_H
#define WB_TESTS_SCENARIOS_H

#include "weightbox.h"

typedef struct setting {
    uint64_t rows; /* of the largest tensor, which has 256 columns */
    wb_run run;
} setting;

/* NULL past the last. */
const char *scenario_name(size_t index);
/* Releases all that it acquired. `digest` covers the values and notes that it saw. */
wb_status scenario_run(size_t index, setting how, uint32_t *digest, wb_error *err);

#endif
