/* Results depend neither on how many threads there are nor on whether they start, and several
 * callers may share a model. ThreadSanitizer runs this. */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

#include "base/bytes.h"
#include "check.h"
#include "scenarios.h"
#include "workspace.h"
#include "wrap.h"

/* The matrix is a little over 2 MiB, which is where work is first shared out. */
enum { ROWS = 2200, CALLERS = 3 };

static atomic_uint attempts;
static unsigned refuse_every; /* 0: none */

WRAP(int, pthread_create, pthread_t *thread, const pthread_attr_t *attributes,
     void *(*start)(void *), void *argument) {
    unsigned attempt = atomic_fetch_add(&attempts, 1);
    if (refuse_every && attempt % refuse_every == 0)
        return EAGAIN;
    return __real_pthread_create(thread, attributes, start, argument);
}

static uint32_t run_with(size_t index, int threads, unsigned refusals) {
    wb_error err;
    uint32_t digest;
    refuse_every = refusals;
    CHECK_THAT(scenario_run(index, (setting){ROWS, {.threads = threads}}, &digest, &err) == WB_OK,
               "%s: %s", scenario_name(index), err.message);
    refuse_every = 0;
    return digest;
}

/* With every thread refused, the caller does all the work, in order. With every third, teams
 * come in each size from one to three. */
static void test_scenario(size_t index) {
    wb_buffer before = workspace_save();
    uint32_t alone = run_with(index, 4, 1);
    wb_buffer after = workspace_save();
    workspace_restore(&before);
    CHECK_THAT(run_with(index, 4, 3) == alone && workspace_is(&after), "%s", scenario_name(index));
    wb_buffer_free(&before);
    wb_buffer_free(&after);
}

typedef struct caller {
    pthread_t thread;
    pthread_barrier_t *start;
    wb_model *model;
    double sum_of_means;
    char fingerprint[WB_DIGEST_HEX];
} caller;

/* A first read checks CRCs, builds indices and loads operands, so that is where callers race. The
 * last of them to finish frees the model. */
static void *read_all(void *argument) {
    caller *self = argument;
    wb_run run = {.threads = 2};
    wb_error err;
    pthread_barrier_wait(self->start);
    for (size_t i = 0; i < wb_model_count(self->model); i++) {
        wb_stats stats;
        CHECK_OK(wb_tensor_stats(wb_model_tensor(self->model, i), NULL, 0, &run, &stats, &err));
        self->sum_of_means += stats.mean;
    }
    CHECK_OK(wb_model_fingerprint(self->model, &run, self->fingerprint, &err));
    wb_model_release(self->model);
    return NULL;
}

static void share(wb_model *model) {
    caller callers[CALLERS];
    pthread_barrier_t start;
    CHECK(pthread_barrier_init(&start, NULL, CALLERS + 1) == 0);
    for (caller *next = callers; next < callers + CALLERS; next++) {
        *next = (caller){.start = &start, .model = wb_model_retain(model)};
        CHECK(pthread_create(&next->thread, NULL, read_all, next) == 0);
    }
    wb_model_release(model);
    pthread_barrier_wait(&start);
    for (caller *next = callers; next < callers + CALLERS; next++) {
        CHECK(pthread_join(next->thread, NULL) == 0);
        CHECK(next->sum_of_means == callers->sum_of_means);
        CHECK(strcmp(next->fingerprint, callers->fingerprint) == 0);
    }
    pthread_barrier_destroy(&start);
}

static void share_files(void) {
    static const char *const paths[] = {"m.hk", "m.p64", "ternary.p64", "packed.hk", "folder"};
    wb_open_options checked = {.verify = WB_VERIFY_ALWAYS};
    wb_model *model;
    wb_error err;
    for (size_t i = 0; i < WB_COUNT(paths); i++) {
        CHECK_OK(wb_open(paths[i], &checked, &model, &err));
        share(model);
    }
    for (wb_ref ref = {WB_REF_NUMBER, 1, {0}}; ref.generation <= 2; ref.generation++) {
        CHECK_OK(wb_lineage_checkout("m.hk", ref, &checked, &model, NULL, &err));
        share(model);
    }
}

int main(void) {
    bool shared = false;
    workspace_enter();
    for (size_t i = 0; scenario_name(i); i++) {
        test_scenario(i);
        if (strcmp(scenario_name(i), "merge") == 0) { /* the history is at its fullest */
            CHECK(attempts > 0);
            share_files();
            shared = true;
        }
    }
    CHECK(shared);
    workspace_leave();
    return 0;
}
