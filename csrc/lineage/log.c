/* The calls that only read: the log, a record's operations and payload, and checkouts. */
#include "lineage/log.h"
#include "lineage/apply.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "lineage/self_play.h"
#include "model/op_kinds.h"
#include "open/present.h"

struct wb_log {
    wb_arena arena;
    wb_buffer records;
    wb_replay replay; /* what the operations point into */
};

wb_status wb_log_new(wb_log **out, wb_error *err) {
    *out = calloc(1, sizeof **out);
    return *out ? WB_OK : wb_fail_memory(err);
}

void wb_log_free(wb_log *log) {
    if (!log)
        return;
    wb_replay_free(&log->replay);
    wb_buffer_free(&log->records);
    wb_arena_free(&log->arena);
    free(log);
}

wb_status wb_log_finish(wb_log *log, wb_status status, wb_log **out) {
    if (status || !out)
        wb_log_free(log);
    else
        *out = log;
    return status;
}

const wb_record *wb_log_record(const wb_log *log, size_t index) {
    return index < log->records.size / sizeof(wb_record) ? (wb_record *)log->records.data + index
                                                         : NULL;
}

/* The shortest decimal that rounds to it, so that a loss of 0.1 comes back as 0.1. */
static double widen(float number) {
    char text[32];
    for (int digits = 1; digits < 9; digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (strtof(text, NULL) == number)
            return strtod(text, NULL);
    }
    return number;
}

/* HK's tools leave the metrics that they were not given at +0. */
static size_t header_metrics(const wb_frame *frame, wb_metric out[WB_FRAME_METRICS]) {
    size_t count = 0;
    for (size_t i = 0; i < WB_FRAME_METRICS; i++) {
        float value = frame->metrics[i];
        if (wb_load_u32(&value) != 0)
            out[count++] = (wb_metric){wb_cstr(wb_frame_metric_names[i]), widen(value) + 0.0};
    }
    return count;
}

static bool copy_in(wb_log *log, wb_str *text) {
    text->data = wb_arena_copy(&log->arena, *text);
    return text->data != NULL;
}

wb_status wb_log_add(wb_log *log, const wb_frame *frame, const wb_manifest *manifest,
                     const char id[WB_DIGEST_HEX], bool head, wb_error *err) {
    wb_metric from_header[WB_FRAME_METRICS];
    const wb_metric *given = manifest ? manifest->metrics : from_header;
    size_t count = manifest ? manifest->metric_count : header_metrics(frame, from_header);
    wb_metric *metrics = wb_arena_alloc(&log->arena, count + 1, sizeof *metrics);
    wb_record record = {
        .generation = frame->generation,
        .parent = manifest ? (int64_t)manifest->parent : -1,
        .kind = wb_record_kinds[frame->kind],
        .name = frame->name,
        .target = frame->target,
        .timestamp = frame->timestamp,
        .nbytes = frame->size,
        .metrics = metrics,
        .metric_count = count,
        .active = frame->flags & WB_FRAME_ACTIVE,
        .head = head,
        .foreign = !manifest,
        .details = manifest ? manifest->details : wb_cstr(""),
        .run_name = manifest ? manifest->run_name : wb_cstr(""),
    };
    memcpy(record.id, id, sizeof record.id);
    bool copied = metrics && copy_in(log, &record.name) && copy_in(log, &record.target) &&
                  copy_in(log, &record.details) && copy_in(log, &record.run_name);
    for (size_t i = 0; i < count && copied; i++) {
        metrics[i] = given[i];
        copied = copy_in(log, &metrics[i].name);
    }
    if (!copied)
        return wb_fail_memory(err);
    wb_buffer_put(&log->records, &record, sizeof record);
    return wb_buffer_check(&log->records, err);
}

/* ---- Listing -------------------------------------------------------------------------------- */

static wb_status list_frame(const wb_history *history, const wb_frame *frame, bool head,
                            wb_log *log, wb_report *report, wb_error *err) {
    wb_payload payload;
    char id[WB_DIGEST_HEX];
    wb_status status = wb_history_identify(history, frame, &payload, id, report, err);
    if (!status)
        status = wb_log_add(log, frame, payload.document ? &payload.manifest : NULL, id, head, err);
    wb_payload_close(&payload);
    return status;
}

static wb_status list(const wb_history *history, const wb_ref *only, wb_log *log, wb_report *report,
                      wb_error *err) {
    const wb_frame *chosen = NULL, *head = wb_history_head(history);
    if (only)
        WB_TRY(wb_history_resolve(history, *only, &chosen, err));
    for (size_t i = 0; i < history->appendix.count; i++) {
        const wb_frame *frame = &history->appendix.frames[i];
        if (!only || frame == chosen)
            WB_TRY(list_frame(history, frame, frame == head, log, report, err));
    }
    return wb_report_absorb(report, wb_appendix_match_end(&history->appendix, history->file, err),
                            err);
}

/* A call's request and results, which are the caller's to free even on failure. */
typedef struct reading {
    const wb_ref *ref;
    wb_log *log;
    wb_report *notes;
} reading;

static wb_status start_afresh(reading *self, wb_error *err) {
    wb_log_free(self->log);
    wb_report_free(self->notes);
    self->notes = NULL;
    WB_TRY(wb_log_new(&self->log, err));
    return wb_report_new(&self->notes, err);
}

static wb_status read_log(wb_history *history, void *context, wb_error *err) {
    reading *self = context;
    WB_TRY(start_afresh(self, err));
    return list(history, self->ref, self->log, self->notes, err);
}

wb_status wb_lineage_log_in_tree(const wb_tree *tree, const char *path, const wb_ref *only,
                                 const wb_run *run, wb_log **out, wb_report **report,
                                 wb_error *err) {
    const wb_open_options options = {.tree = tree, .run = run ? *run : (wb_run){0}};
    reading self = {.ref = only};
    wb_status status = wb_history_read(path, tree ? &options : NULL, run, read_log, &self, err);
    return wb_log_finish(self.log, wb_report_finish(self.notes, status, report, err), out);
}

wb_status wb_lineage_log(const char *path, const wb_ref *only, const wb_run *run, wb_log **out,
                         wb_report **report, wb_error *err) {
    return wb_lineage_log_in_tree(NULL, path, only, run, out, report, err);
}

/* ---- Checkouts and operations --------------------------------------------------------------- */

static wb_status log_self_play(const wb_history *history, const wb_frame *frame, wb_log *log,
                               wb_error *err) {
    char id[WB_DIGEST_HEX];
    WB_TRY(wb_foreign_id(history, frame, id, err));
    return wb_log_add(log, frame, NULL, id, frame == wb_history_head(history), err);
}

static wb_status replay_ref(wb_history *history, wb_ref ref, wb_log *log, wb_error *err) {
    const wb_frame *frame;
    WB_TRY(wb_history_resolve_weights(history, ref, &frame, err));
    if (frame)
        WB_TRY(wb_replay_self_play(history, frame, &log->replay, err));
    if (frame && log->replay.steps)
        return log_self_play(history, frame, log, err);
    WB_TRY(wb_history_replay(history, frame, &log->replay, err));
    const wb_manifest *manifest = &log->replay.payload.manifest;
    bool head = frame == wb_history_head(history);
    return frame ? wb_log_add(log, frame, manifest, manifest->id, head, err) : WB_OK;
}

static wb_status read_replay(wb_history *history, void *context, wb_error *err) {
    reading *self = context;
    WB_TRY(start_afresh(self, err));
    return replay_ref(history, *self->ref, self->log, err);
}

/* On failure too, `*out` is the caller's to free. */
static wb_status replay_path(const char *path, wb_ref ref, const wb_open_options *options,
                             const wb_run *run, wb_log **out, wb_error *err) {
    reading self = {.ref = &ref};
    wb_status status = wb_history_read(path, options, run, read_replay, &self, err);
    wb_report_free(self.notes);
    *out = self.log;
    return status;
}

wb_status wb_lineage_checkout(const char *path, wb_ref ref, const wb_open_options *options,
                              wb_model **out, wb_log **which, wb_error *err) {
    wb_open_options as_stored = wb_options_for_stored(options);
    wb_log *log;
    wb_status status = replay_path(path, ref, &as_stored, &as_stored.run, &log, err);
    if (!status)
        status = wb_state_present(&log->replay.state, options, out, err);
    if (log)
        wb_replay_free(&log->replay);
    return wb_log_finish(log, status, which);
}

static wb_status list_operations(wb_log *log, wb_error *err) {
    wb_record *record = (wb_record *)wb_log_record(log, 0);
    if (!record)
        return WB_OK;
    size_t count = record->foreign ? 1 : log->replay.payload.manifest.operations->count;
    wb_op *ops = wb_arena_alloc(&log->arena, count + 1, sizeof *ops);
    if (!ops)
        return wb_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        wb_op *op = &ops[i];
        *op = log->replay.steps[i].op;
        if (wb_op_effect_of(op->kind) == WB_EFFECT_ENTRY)
            op->a = NULL;
        if (wb_op_effect_of(op->kind) != WB_EFFECT_STORE)
            continue;
        op->b = NULL;
        WB_TRY(
            wb_state_find_stored(&log->replay.state, record->generation, op->target, &op->a, err));
    }
    record->ops = ops;
    record->op_count = count;
    return WB_OK;
}

wb_status wb_lineage_operations(const char *path, wb_ref ref, const wb_run *run, wb_log **out,
                                wb_error *err) {
    wb_log *log;
    wb_status status = replay_path(path, ref, NULL, run, &log, err);
    return wb_log_finish(log, status ? status : list_operations(log, err), out);
}

typedef struct payload_request {
    wb_ref ref;
    void *out;
    size_t size;
} payload_request;

static wb_status copy_payload(wb_history *history, void *context, wb_error *err) {
    const payload_request *wanted = context;
    const wb_frame *frame;
    WB_TRY(wb_history_resolve(history, wanted->ref, &frame, err));
    if (!frame || frame->size != wanted->size)
        return wb_fail(err, WB_ERR_LINEAGE,
                       "%s: that generation has no payload of %zu bytes: read the log again",
                       history->file->path, wanted->size);
    WB_TRY(wb_file_read(history->file, wb_frame_payload(frame), wanted->out, wanted->size, err));
    return wb_frame_match_crc(history->file, frame, wb_crc32(0, wanted->out, wanted->size), err);
}

wb_status wb_lineage_payload(const char *path, wb_ref ref, void *out, size_t size,
                             const wb_run *run, wb_error *err) {
    return wb_history_read(path, NULL, run, copy_payload, &(payload_request){ref, out, size}, err);
}
