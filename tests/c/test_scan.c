/* What a scan asks of the system: which pages it gives back, and when it reads ahead. */
#include <sched.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/bytes.h"
#include "check.h"
#include "os/parallel.h"
#include "os/scan.h"
#include "wrap.h"

enum { WINDOWS = 200, SIZE = WINDOWS * WB_WINDOW - 12345, STEP = 1 << 20 };

static wb_file *file;
static wb_mapping *mapping;
static atomic_uint returns[WINDOWS + 1]; /* how often each window was given back */
static atomic_long disk_reads;
static bool is_cold;

/* Beside the mapping may lie private memory, which would be wiped. */
WRAP(int, madvise, void *start, size_t size, int advice) {
    const char *first = start;
    CHECK(first >= mapping->start && first + size <= mapping->start + mapping->length);
    if (advice == MADV_DONTNEED)
        for (size_t i = wb_mapping_window(mapping, first);
             i <= wb_mapping_window(mapping, first + size - 1); i++)
            returns[i]++;
    return 0;
}

/* A page off a window's edge, wherever the system would have put it. The bytes are never read. */
WRAP(void *, mmap, void *at, size_t size, int protection, int flags, int fd, off_t offset) {
    (void)protection, (void)flags, (void)fd, (void)offset;
    char *room = __real_mmap(at, size + 2 * (size_t)WB_WINDOW, PROT_NONE,
                             MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(room != MAP_FAILED);
    return room + -(uintptr_t)room % WB_WINDOW + sysconf(_SC_PAGESIZE);
}

WRAP(int, getrusage, int who, struct rusage *out) {
    (void)who;
    *out = (struct rusage){.ru_inblock = is_cold ? ++disk_reads : disk_reads};
    return 0;
}

static void map(bool private_copy) {
    wb_error err;
    wb_mapping_release(mapping);
    CHECK_OK(wb_file_map(file, 0, SIZE, private_copy, &mapping, &err));
    for (size_t i = 0; i < WB_COUNT(returns); i++)
        returns[i] = 0;
}

static size_t windows_returned(void) {
    size_t count = 0;
    for (size_t i = 0; i < WB_COUNT(returns); i++)
        count += returns[i] > 0;
    return count;
}

static wb_status visit(void *context, uint64_t index, void *scratch, wb_error *err) {
    (void)context, (void)scratch, (void)err;
    size_t size = wb_min(STEP, SIZE - index * STEP);
    wb_scan_visit(mapping, mapping->data + index * STEP, size, size);
    return WB_OK;
}

static void pass(int threads) {
    wb_error err;
    wb_job job = {.task = visit, .count = wb_div_up(SIZE, STEP)};
    CHECK_OK(wb_parallel_for(&job, &(wb_run){.threads = threads}, &err));
}

static void test_only_a_scan_of_a_shared_mapping_gives_back(void) {
    map(true);
    pass(3);
    CHECK(windows_returned() == 0);
    map(false);
    for (uint64_t i = 0; i < SIZE / STEP; i++)
        visit(NULL, i, NULL, NULL);
    CHECK(windows_returned() == 0);
    pass(1);
    CHECK(windows_returned() >= WINDOWS - 34 && mapping->fetched_end == 0);
    pass(3);
    CHECK(windows_returned() == WINDOWS);
}

/* As a transposition does: each of many bands takes a little from every window. */
static void test_scattered_reads_are_not_swept_each_time(void) {
    enum { BANDS = 1000 };
    wb_scan scan;
    map(false);
    wb_scan_begin(&scan);
    for (int band = 0; band < BANDS; band++)
        wb_scan_visit(mapping, mapping->data, SIZE, SIZE / BANDS);
    wb_scan_end(&scan);
    CHECK(returns[0] >= 1 && returns[0] <= 5);
}

static void test_a_cold_scan_reads_ahead(void) {
    wb_scan scan;
    is_cold = true;
    map(false);
    wb_scan_begin(&scan);
    visit(NULL, 0, NULL, NULL);
    while (scan.fetching)
        sched_yield();
    CHECK(mapping->fetched_end == 33);
    pass(3);
    wb_scan_end(&scan);
    CHECK(mapping->references == 1);
}

int main(int count, char **words) {
    wb_error err;
    CHECK(count > 0);
    CHECK_OK(wb_file_open(words[0], WB_READ, &file, &err));
    test_only_a_scan_of_a_shared_mapping_gives_back();
    test_scattered_reads_are_not_swept_each_time();
    test_a_cold_scan_reads_ahead();
    wb_mapping_release(mapping);
    wb_file_close(file);
    return 0;
}
