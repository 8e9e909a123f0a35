/* An HK file's appendix: lists it, reads and merges its generations, then edits it. */
#include "fuzz.h"

#include "base/bytes.h"

enum { MOST_RECORDS = 4 };

static wb_ref ref_to(const wb_record *record) {
    return (wb_ref){WB_REF_RECORD, record->generation, wb_cstr(record->id)};
}

static void walk_record(const wb_record *record) {
    touch(wb_cstr(record->kind));
    touch(record->name);
    touch(record->target);
    touch(record->details);
    touch(record->run_name);
    for (size_t i = 0; i < record->metric_count; i++)
        touch(record->metrics[i].name);
    for (const wb_op *op = record->ops; op && op < record->ops + record->op_count; op++) {
        touch(op->target);
        touch(op->source);
        if (op->a)
            explore_tensor(op->a);
        if (op->b)
            explore_tensor(op->b);
    }
}

static void read_record(const char *path, const wb_record *record) {
    wb_log *operations;
    wb_error err;
    void *payload = malloc(record->nbytes);
    succeeded(wb_lineage_payload(path, ref_to(record), payload, record->nbytes, &one_thread, &err),
              &err);
    free(payload);
    if (succeeded(wb_lineage_operations(path, ref_to(record), &one_thread, &operations, &err),
                  &err)) {
        walk_record(wb_log_record(operations, 0));
        wb_log_free(operations);
    }
}

/* False if the generation is too large to stream. */
static bool check_out(const char *path, const wb_record *record, size_t choice) {
    wb_open_options options = {.no_mmap = true, .run = one_thread};
    wb_model *model;
    wb_error err;
    if (!succeeded(wb_lineage_checkout(path, ref_to(record), &options, &model, NULL, &err), &err))
        return true;
    accepted_inputs += record->head;
    bool small = explore_model(model);
    if (small && record->head)
        rewrite_model(model, choice);
    wb_model_release(model);
    return small;
}

static wb_status edit(const char *path, size_t choice, wb_report **report, wb_error *err) {
    wb_ref first = {.kind = WB_REF_NUMBER, .generation = 1};
    wb_op removal = {.kind = WB_OP_REMOVE, .target = wb_cstr("w")};
    wb_append_options options = {.kind = "delta_patch", .run = one_thread};
    switch (choice % 5) {
    case 0:
        return wb_lineage_repair(path, &one_thread, report, err);
    case 1:
        return wb_lineage_drop(path, &first, 1, &one_thread, report, err);
    case 2:
        return wb_lineage_append(path, &removal, 1, &options, NULL, report, err);
    default:
        return wb_lineage_rollback(path, first, choice % 5 == 3, &one_thread, report, err);
    }
}

static void edit_and_reopen(const char *path, size_t choice) {
    wb_report *report;
    wb_log *log;
    wb_error err;
    if (succeeded(edit(path, choice, &report, &err), &err))
        consume_report(report);
    REQUIRE(wb_lineage_log(path, NULL, &one_thread, &log, NULL, &err) == WB_OK);
    wb_log_free(log);
    clear_scratch();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const char *path = input_file(data, size);
    const wb_record *record;
    wb_log *log;
    wb_report *report;
    wb_error err;
    if (!succeeded(wb_lineage_log(path, NULL, &one_thread, &log, &report, &err), &err))
        return 0;
    consume_report(report);
    succeeded(wb_log_best(log, wb_cstr("loss"), NULL, &record, &err), &err);
    size_t choice = size / 8; /* sizes are padded to that */
    bool small = true;
    for (size_t i = 0; i < MOST_RECORDS && (record = wb_log_record(log, i)); i++) {
        walk_record(record);
        read_record(path, record);
        small &= check_out(path, record, choice);
    }
    small &= !wb_log_record(log, MOST_RECORDS);
    wb_log_free(log);
    if (small) {
        verify_file(path, NULL);
        edit_and_reopen(path, choice);
    }
    return 0;
}
