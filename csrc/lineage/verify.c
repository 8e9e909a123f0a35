/* wb_verify: the base, and for HK every record, every link and every checkout. */
#include "measure/verify.h"

#include <stdlib.h>

#include "lineage/audit.h"
#include "lineage/delta.h"
#include "lineage/savepoint.h"
#include "os/parallel.h"

/* The generations form a tree on the base. A walk down it applies each record once, and keeps a
 * savepoint only where there is another branch to come back to. */
typedef struct node {
    size_t first_child, next_sibling; /* positions, or WB_ABSENT */
    wb_savepoint before_children;
} node;

typedef struct walk {
    wb_history *history;
    wb_report *report;
    wb_finding *findings;
    node *nodes; /* one for each record, and then the base's */
    wb_replay replay;
    bool skips_deltas;
} walk;

static wb_status decode_deltas(walk *self, size_t first, wb_error *err) {
    const wb_stored *stored;
    for (size_t i = first;
         !self->skips_deltas && (stored = wb_state_stored(&self->replay.state, i)); i++) {
        if (!wb_delta_depth(stored->tensor))
            continue;
        wb_status status = wb_tensor_validate(stored->tensor, true, self->history->run, err);
        if (status == WB_ERR_UNSUPPORTED) {
            wb_report_add(self->report, WB_NOTE_INFO, "the deltas were not decoded: %s",
                          err->message);
            self->skips_deltas = true;
        } else if (status) {
            wb_error_prefix(err, "generation %u", stored->generation);
            WB_TRY(wb_report_absorb(self->report, status, err));
        }
    }
    return WB_OK;
}

static wb_status apply(walk *self, size_t index, bool *applied, wb_error *err) {
    const wb_history *history = self->history;
    const wb_frame *frame = &history->appendix.frames[index];
    size_t first_new = self->replay.state.stored.size / sizeof(wb_stored);
    wb_payload payload;
    wb_status status = wb_payload_open(history->holder, frame, &payload, err);
    if (!status && !payload.document)
        status = wb_fail(err, WB_ERR_LINEAGE, "a record changed while it was being checked");
    if (!status)
        status = wb_history_apply(history, frame, &payload, &self->replay, err);
    wb_payload_close(&payload);
    *applied = status == WB_OK;
    if (*applied)
        return decode_deltas(self, first_new, err);
    return wb_report_absorb(self->report, status == WB_ERR_UNSUPPORTED ? WB_ERR_FORMAT : status,
                            err);
}

static size_t parent_of(const walk *self, size_t index) {
    size_t parent = self->findings[index].parent;
    return parent == WB_ABSENT ? self->history->appendix.count : parent;
}

/* Of the records that were made for another base, one is enough to hear about. */
static wb_status build_tree(walk *self, wb_error *err) {
    size_t count = self->history->appendix.count;
    bool other_base = false;
    for (size_t i = 0; i <= count; i++)
        self->nodes[i].first_child = WB_ABSENT;
    for (size_t i = count; i--;) {
        const wb_finding *found = &self->findings[i];
        if (!found->id[0] || found->damaged || found->unusable)
            continue;
        WB_TRY(wb_history_fingerprint(self->history, err));
        if (found->parent == WB_ABSENT && strcmp(found->base, self->history->fingerprint) != 0) {
            if (other_base)
                continue;
            other_base = true;
        }
        node *parent = &self->nodes[parent_of(self, i)];
        self->nodes[i].next_sibling = parent->first_child;
        parent->first_child = i;
    }
    return WB_OK;
}

/* Gives the state what the record's parent left. */
static wb_status prepare_for(walk *self, size_t index, wb_error *err) {
    node *parent = &self->nodes[parent_of(self, index)];
    wb_state *state = &self->replay.state;
    if (index != parent->first_child)
        wb_state_restore(state, &parent->before_children);
    if (self->nodes[index].next_sibling == WB_ABSENT)
        return WB_OK;
    return wb_state_save(state, &parent->before_children, err);
}

static size_t next_branch(const walk *self, size_t index) {
    for (; index != WB_ABSENT; index = self->findings[index].parent)
        if (self->nodes[index].next_sibling != WB_ABSENT)
            return self->nodes[index].next_sibling;
    return WB_ABSENT;
}

static wb_status check_checkouts(walk *self, wb_error *err) {
    size_t count = self->history->appendix.count;
    self->nodes = calloc(count + 1, sizeof *self->nodes);
    WB_TRY(self->nodes ? build_tree(self, err) : wb_fail_memory(err));
    size_t index = self->nodes[count].first_child;
    if (index != WB_ABSENT)
        WB_TRY(wb_state_start(&self->replay.state, self->history->base, err));
    for (size_t done = 0; index != WB_ABSENT; done++) {
        bool applied;
        WB_TRY(wb_run_tick(self->history->run, done, count, err));
        WB_TRY(prepare_for(self, index, err));
        WB_TRY(apply(self, index, &applied, err));
        size_t child = applied ? self->nodes[index].first_child : WB_ABSENT;
        index = child == WB_ABSENT ? next_branch(self, index) : child;
    }
    return WB_OK;
}

static wb_status check_records(wb_history *history, void *context, wb_error *err) {
    wb_report **found = context;
    wb_report_free(*found);
    WB_TRY(wb_report_new(found, err));
    wb_report *report = *found;
    walk self = {.history = history, .report = report};
    wb_status status = wb_history_audit(history, report, &self.findings, err);
    if (!status)
        status = check_checkouts(&self, err);
    for (size_t i = 0; self.nodes && i <= history->appendix.count; i++)
        wb_savepoint_free(&self.nodes[i].before_children);
    wb_replay_free(&self.replay);
    free(self.nodes);
    free(self.findings);
    WB_TRY(status);
    return wb_report_absorb(report, wb_appendix_match_end(&history->appendix, history->file, err),
                            err);
}

static wb_status check_history(const char *path, const wb_run *run, wb_report *report,
                               wb_error *err) {
    /* What a default opening would refuse has been reported with the base. */
    wb_open_options unchecked = {.verify = WB_VERIFY_NEVER, .run = run ? *run : (wb_run){0}};
    wb_report *found = NULL;
    const wb_note *note;
    wb_status status = wb_history_read(path, &unchecked, run, check_records, &found, err);
    for (size_t i = 0; found && (note = wb_report_note(found, i)); i++)
        wb_report_add_note(report, *note);
    if (!status)
        status = wb_report_check(found, err);
    wb_report_free(found);
    return wb_report_absorb(report, status, err);
}

wb_status wb_verify(const char *path, const wb_verify_options *options, wb_report **report,
                    wb_error *err) {
    wb_report *found;
    wb_model *model = NULL;
    WB_TRY(wb_report_new(&found, err));
    wb_status status = wb_verify_base(path, options, found, &model, err);
    if (!status && model && strcmp(model->format, "hk") == 0)
        status = check_history(path, options ? &options->run : NULL, found, err);
    wb_model_release(model);
    return wb_report_finish(found, status, report, err);
}
