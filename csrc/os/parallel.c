#include "os/parallel.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "os/clock.h"
#include "os/scan.h"
#include "os/system.h"
#include "os/thread.h"
#include "weightbox_private.h"

enum { DEFAULT_THREAD_CAP = 16, MAX_THREADS = 256, SCRATCH_ALIGN = 64, POLL_MS = 100 };

typedef struct team {
    const wb_job *job;
    wb_scan *scan;
    atomic_uint_fast64_t next, finished;
    atomic_bool stop, cancelled;
    pthread_mutex_t mutex; /* for the two below */
    pthread_cond_t one_left;
    size_t left; /* how many threads have run out of work, not counting the caller */
} team;

static _Thread_local const team *own_team; /* NULL in a caller's thread */

bool wb_call_is_cancelled(void) {
    return own_team && atomic_load(&own_team->cancelled);
}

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
    team *shared = self->team;
    own_team = shared;
    wb_scan_switch(shared->scan);
    work(self, NULL);
    pthread_mutex_lock(&shared->mutex);
    shared->left++;
    pthread_cond_signal(&shared->one_left);
    pthread_mutex_unlock(&shared->mutex);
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

static bool have_left_soon(team *shared, size_t others) {
    uint64_t until = wb_unix_milliseconds() + POLL_MS;
    struct timespec deadline = {(time_t)(until / 1000), (long)(until % 1000) * 1000000};
    pthread_mutex_lock(&shared->mutex);
    for (int timed_out = 0; shared->left < others && !timed_out;)
        timed_out = pthread_cond_timedwait(&shared->one_left, &shared->mutex, &deadline);
    bool all = shared->left == others;
    pthread_mutex_unlock(&shared->mutex);
    return all;
}

/* A task may wait long, for a network, so the caller goes on asking whether to cancel. */
static bool is_cancelled_meanwhile(worker *caller, size_t others, const wb_run *run) {
    team *shared = caller->team;
    if (caller->failed_at != UINT64_MAX && caller->error.status == WB_ERR_CANCELLED)
        return true;
    while (run && others && !have_left_soon(shared, others))
        if (report(shared->job, atomic_load(&shared->finished), run, &caller->error))
            return true;
    return false;
}

static wb_status run_team(worker *workers, size_t size, const wb_run *run, wb_error *err) {
    size_t running = start_threads(workers, size);
    const worker *first_failed = workers;
    work(workers, run);
    bool cancelled = is_cancelled_meanwhile(workers, running - 1, run);
    atomic_store(&workers->team->cancelled, cancelled);
    for (size_t i = 1; i < running; i++) {
        pthread_join(workers[i].thread, NULL);
        if (!cancelled && workers[i].failed_at < first_failed->failed_at)
            first_failed = &workers[i];
    }
    if (!cancelled && first_failed->failed_at == UINT64_MAX)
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
    team shared = {.job = job,
                   .scan = wb_scan_begin(&scan),
                   .mutex = PTHREAD_MUTEX_INITIALIZER,
                   .one_left = PTHREAD_COND_INITIALIZER};
    for (size_t i = 0; i < size; i++) {
        workers[i].team = &shared;
        workers[i].scratch = scratch + i * stride;
        workers[i].failed_at = UINT64_MAX;
    }
    wb_status status = run_team(workers, size, run, err);
    pthread_cond_destroy(&shared.one_left);
    pthread_mutex_destroy(&shared.mutex);
    wb_scan_end(&scan);
    free(workers);
    return status;
}
