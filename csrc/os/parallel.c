#include "os/parallel.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "os/scan.h"
#include "os/system.h"
#include "os/thread.h"

enum { DEFAULT_THREAD_CAP = 16, MAX_THREADS = 256, SCRATCH_ALIGN = 64 };

typedef struct team {
    const wb_job *job;
    wb_scan *scan;
    atomic_uint_fast64_t next, finished;
    atomic_bool stop;
} team;

typedef struct worker {
    team *team;
    pthread_t thread;
    void *scratch;
    uint64_t failed_at; /* UINT64_MAX until it fails */
    wb_error error;
} worker;

wb_status wb_run_tick(const wb_run *run, uint64_t done, uint64_t total, wb_error *err) {
    if (run && run->progress && !run->progress(run->user, done, total))
        return wb_fail(err, WB_ERR_CANCELLED, "cancelled");
    return WB_OK;
}

static size_t team_size(const wb_job *job, const wb_run *run) {
    if (job->count <= 1)
        return job->count;
    if (run && run->threads > 0)
        return wb_min(job->count, wb_min((uint64_t)run->threads, MAX_THREADS));
    return wb_min(job->count, wb_min(wb_system_processors(), DEFAULT_THREAD_CAP));
}

static wb_status report(const wb_job *job, uint64_t finished, const wb_run *run, wb_error *err) {
    uint64_t total = job->bytes ? job->bytes : job->count;
    return wb_run_tick(run, (uint64_t)((__uint128_t)total * finished / job->count), total, err);
}

/* Tasks are claimed in order, so every task before a failed one is run to its end. */
static void work(worker *self, const wb_run *run) {
    team *shared = self->team;
    const wb_job *job = shared->job;
    while (!atomic_load(&shared->stop)) {
        uint64_t index = atomic_fetch_add(&shared->next, 1);
        if (index >= job->count)
            return;
        if (job->task(job->context, index, self->scratch, &self->error) ||
            report(job, atomic_fetch_add(&shared->finished, 1) + 1, run, &self->error)) {
            self->failed_at = index;
            atomic_store(&shared->stop, true);
        }
    }
}

static void *work_quietly(void *context) {
    worker *self = context;
    wb_scan_switch(self->team->scan);
    work(self, NULL);
    return NULL;
}

/* Returns how many are running, the caller included: a thread that fails to start only costs
 * speed. */
static size_t start_threads(worker *workers, size_t wanted) {
    size_t running = 1;
    while (running < wanted &&
           wb_thread_start(&workers[running].thread, work_quietly, &workers[running]))
        running++;
    return running;
}

static wb_status run_team(worker *workers, size_t size, const wb_run *run, wb_error *err) {
    size_t running = start_threads(workers, size);
    const worker *first_failed = workers;
    work(workers, run);
    for (size_t i = 1; i < running; i++) {
        pthread_join(workers[i].thread, NULL);
        if (workers[i].failed_at < first_failed->failed_at)
            first_failed = &workers[i];
    }
    if (first_failed->failed_at == UINT64_MAX)
        return WB_OK;
    *err = first_failed->error;
    return err->status;
}

wb_status wb_parallel_for(const wb_job *job, const wb_run *run, wb_error *err) {
    size_t size = team_size(job, run), stride = wb_round_up(job->scratch_size, SCRATCH_ALIGN);
    if (size < 1)
        return WB_OK;
    worker *workers = malloc(size * (sizeof *workers + stride) + SCRATCH_ALIGN);
    if (!workers)
        return wb_fail_memory(err);
    char *scratch = (char *)(workers + size);
    scratch += -(uintptr_t)scratch % SCRATCH_ALIGN;
    wb_scan scan;
    team shared = {.job = job, .scan = wb_scan_begin(&scan)};
    for (size_t i = 0; i < size; i++) {
        workers[i].team = &shared;
        workers[i].scratch = scratch + i * stride;
        workers[i].failed_at = UINT64_MAX;
    }
    wb_status status = run_team(workers, size, run, err);
    wb_scan_end(&scan);
    free(workers);
    return status;
}
