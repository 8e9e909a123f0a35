/* Each scenario, and then the same with each of its allocations failing in turn. It must give
 * WB_ERR_MEMORY or the very same results, and leave the files all old or all new, with no litter.
 * The simulator catches open descriptors, and LeakSanitizer the rest. */
#include "check.h"
#include "scenarios.h"
#include "simulator.h"
#include "workspace.h"

static const setting small = {.rows = 4, .run = {.threads = 1}};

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
