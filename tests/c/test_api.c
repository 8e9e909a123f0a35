/* Each scenario, and then the same with each of its allocations failing in turn. It must give
 * WB_ERR_MEMORY or the very same results, and leave the files all old or all new, with no litter.
 * The simulator catches open descriptors, and LeakSanitizer the rest. */
#include <stdarg.h>

#include "base/arena.h"
#include "check.h"
#include "scenarios.h"
#include "simulator.h"
#include "workspace.h"
#include "wrap.h"

static const setting small = {.rows = 4, .run = {.threads = 1}};

/* An arena seldom needs a new block, but any call may be the one that does. */
static bool can_allocate(wb_arena *arena) {
    void *volatile probe = malloc(1);
    bool granted = probe != NULL;
    free(probe);
    arena->failed |= !granted;
    return granted;
}

WRAP(void *, wb_arena_alloc, wb_arena *arena, size_t count, size_t size) {
    return can_allocate(arena) ? __real_wb_arena_alloc(arena, count, size) : NULL;
}

WRAP(char *, wb_arena_copy, wb_arena *arena, wb_str text) {
    return can_allocate(arena) ? __real_wb_arena_copy(arena, text) : NULL;
}

WRAP(char *, wb_arena_printf, wb_arena *arena, const char *format, ...) {
    char text[1024];
    va_list args;
    va_start(args, format);
    CHECK(vsnprintf(text, sizeof text, format, args) < (int)sizeof text);
    va_end(args);
    return __wrap_wb_arena_copy(arena, wb_cstr(text));
}

typedef struct outcome {
    wb_buffer before, after;
    uint32_t digest;
} outcome;

/* Whether the scenario got as far as that allocation. */
static bool fail_allocation(size_t index, unsigned at, const outcome *expected) {
    const char *name = scenario_name(index);
    wb_error err = {0};
    uint32_t digest;
    simulator_start((simulation){.paths = {"", ""}, .fault = FAULT_MEMORY, .at = at});
    wb_status status = scenario_run(index, small, &digest, &err);
    bool struck = simulator_stop();
    if (status == WB_OK)
        CHECK_THAT(digest == expected->digest, "%s, allocation %u: other results", name, at);
    else
        CHECK_THAT(struck && status == WB_ERR_MEMORY && err.status == status,
                   "%s, allocation %u: %s", name, at, err.message);
    if (status && workspace_is(&expected->before))
        return true;
    CHECK_THAT(workspace_is(&expected->after), "%s, allocation %u: the files are not new", name,
               at);
    if (struck)
        workspace_restore(&expected->before);
    return struck;
}

static void test_scenario(size_t index) {
    wb_error err;
    outcome expected = {.before = workspace_save()};
    CHECK_THAT(scenario_run(index, small, &expected.digest, &err) == WB_OK, "%s: %s",
               scenario_name(index), err.message);
    expected.after = workspace_save();
    workspace_restore(&expected.before);
    unsigned failures = 0;
    while (fail_allocation(index, failures, &expected))
        failures++;
    CHECK(failures > 0);
    printf("%-16s %4u allocations\n", scenario_name(index), failures);
    wb_buffer_free(&expected.before);
    wb_buffer_free(&expected.after);
}

int main(void) {
    workspace_enter();
    for (size_t i = 0; scenario_name(i); i++)
        test_scenario(i);
    workspace_leave();
    return 0;
}
