/* Threads that live for one call. There is no pool, so a forked child inherits nothing broken. */
#ifndef WB_OS_PARALLEL_H
#define WB_OS_PARALLEL_H

#include "base/error.h"

typedef struct wb_job {
    /* `scratch` is the thread's own: `scratch_size` bytes, aligned to 64, kept between tasks. */
    wb_status (*task)(void *context, uint64_t index, void *scratch, wb_error *err);
    void *context;
    uint64_t count;
    size_t scratch_size;
    uint64_t bytes; /* the whole job's size in progress reports; 0 reports the tasks instead */
} wb_job;

/* Runs each task once; the caller works too, and reports progress between its tasks. Keep a task
 * between 0.2 and 50 ms. Of several failures the lowest index wins, whatever the thread count,
 * unless the caller has cancelled. */
WB_CHECKED wb_status wb_parallel_for(const wb_job *job, const wb_run *run, wb_error *err);

/* For serial loops: reports progress, and fails with WB_ERR_CANCELLED when told to stop. */
WB_CHECKED wb_status wb_run_tick(const wb_run *run, uint64_t done, uint64_t total, wb_error *err);

#endif
