/* Each scenario, cancelled at each report of progress in turn. It must say that it was cancelled,
 * and leave the files all old or all new, with no litter. */
#include "base/text.h"
#include "check.h"
#include "scenarios.h"
#include "workspace.h"

typedef struct patience {
    unsigned reports, limit;
} patience;

/* It refuses only once, as a signal would, so a refusal that is swallowed shows as a success. */
static bool go_on(void *user, uint64_t done, uint64_t total) {
    (void)done, (void)total;
    patience *self = user;
    return self->reports++ != self->limit;
}

static wb_run run_with(patience *self) {
    return (wb_run){.threads = 1, .progress = go_on, .user = self};
}

static wb_status run_scenario(size_t index, patience *self, wb_error *err) {
    uint32_t digest;
    return scenario_run(index, (setting){.rows = 4, .run = run_with(self)}, &digest, err);
}

static unsigned test_scenario(size_t index) {
    const char *name = scenario_name(index);
    patience endless = {.limit = UINT32_MAX};
    wb_error err;
    wb_buffer before = workspace_save();
    CHECK_THAT(run_scenario(index, &endless, &err) == WB_OK, "%s: %s", name, err.message);
    wb_buffer after = workspace_save();
    for (unsigned at = 0; at < endless.reports; at++) {
        workspace_restore(&before);
        wb_status status = run_scenario(index, &(patience){.limit = at}, &err);
        CHECK_THAT(status == WB_ERR_CANCELLED, "%s, report %u: status %d", name, at, status);
        CHECK_THAT(workspace_is(&before) || workspace_is(&after), "%s, report %u: the files", name,
                   at);
    }
    workspace_restore(&after);
    printf("%-16s %4u reports\n", name, endless.reports);
    wb_buffer_free(&before);
    wb_buffer_free(&after);
    return endless.reports;
}

/* A record's operations may be many and read nothing, so each is a chance to cancel. */
static void test_replay(void) {
    enum { COUNT = 500 };
    wb_value one = wb_value_from_int(WB_TYPE_U8, 1);
    static wb_op ops[COUNT];
    for (size_t i = 0; i < COUNT; i++)
        ops[i] = (wb_op){.kind = WB_OP_METADATA, .target = wb_cstr("key"), .value = &one};
    wb_error err;
    wb_model *model;
    CHECK(wb_lineage_append("m.hk", ops, COUNT, NULL, NULL, NULL, &err) == WB_OK);
    wb_open_options options = {.run = run_with(&(patience){.limit = COUNT / 2})};
    CHECK(wb_lineage_checkout("m.hk", (wb_ref){0}, &options, &model, NULL, &err) ==
          WB_ERR_CANCELLED);
}

int main(void) {
    unsigned reports = 0;
    workspace_enter();
    for (size_t i = 0; scenario_name(i); i++)
        reports += test_scenario(i);
    CHECK(reports > 0);
    test_replay();
    workspace_leave();
    return 0;
}
