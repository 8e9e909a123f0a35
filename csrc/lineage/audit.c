#include "lineage/audit.h"

#include <stdlib.h>

#include "base/text.h"
#include "lineage/shared.h"

typedef struct audit {
    const wb_history *history;
    wb_report *report;
    wb_finding *findings;
    wb_buffer intact; /* of wb_loan: those that have been checked */
} audit;

static void report_problem(const audit *self, size_t index, wb_error *problem) {
    wb_frame_blame(self->history->file, &self->history->appendix.frames[index], problem);
    wb_report_add(self->report, WB_NOTE_PROBLEM, "%s", problem->message);
}

/* HK's older form of the link, which some of its tools still write, hashes the payload alone. */
static wb_status has_older_link(const wb_history *history, const wb_frame *frame, bool *out,
                                wb_error *err) {
    wb_frame bare = frame[-1];
    wb_sums sums;
    bare.offset += bare.name.size + bare.target.size;
    bare.name.size = bare.target.size = 0;
    WB_TRY(wb_frame_sum(history->file, &bare, history->run, &sums, err));
    *out = memcmp(frame->link, sums.link, sizeof sums.link) == 0;
    return WB_OK;
}

static wb_status check_link(const audit *self, size_t index, const wb_manifest *manifest,
                            wb_error *err) {
    const wb_frame *frame = &self->history->appendix.frames[index];
    wb_finding *found = &self->findings[index];
    const wb_sums before = index ? found[-1].sums : (wb_sums){0};
    char previous[WB_DIGEST_HEX];
    wb_hex(before.digest, sizeof before.digest, previous);
    found->linked = memcmp(frame->link, before.link, sizeof before.link) == 0;
    if (manifest)
        found->linked &= strcmp(manifest->previous, previous) == 0;
    else if (index == 0)
        found->linked = true;
    else if (!found->linked)
        WB_TRY(has_older_link(self->history, frame, &found->linked, err));
    if (found->linked || (index && found[-1].damaged))
        return WB_OK;
    wb_error_set(err, WB_ERR_CHECKSUM,
                 "the chain is broken: its hash of the record before it does not match, so one of "
                 "the two was changed, a record was taken out, or its writer set no hash");
    report_problem(self, index, err);
    return WB_OK;
}

static void find_parent(const audit *self, size_t index, const wb_manifest *manifest,
                        wb_error *err) {
    wb_finding *found = &self->findings[index];
    const wb_frame *frames = self->history->appendix.frames, *frame = NULL;
    while (found->parent == WB_ABSENT && manifest->parent < frames[index].generation &&
           (frame = wb_history_numbered(self->history, manifest->parent, frame))) {
        size_t position = (size_t)(frame - frames);
        const wb_finding *other = &self->findings[position];
        if (position < index && (other->id[0] ? strcmp(other->id, manifest->parent_id) == 0
                                              : other->damaged || other->too_new))
            found->parent = position;
    }
    const wb_finding *parent = found->parent == WB_ABSENT ? NULL : &self->findings[found->parent];
    found->unusable = !parent || parent->damaged || parent->unusable;
    if (!found->unusable)
        return;
    wb_error_set(err, WB_ERR_LINEAGE, "it applies on generation %u, which %s", manifest->parent,
                 parent ? "cannot be checked out" : "is missing");
    report_problem(self, index, err);
}

static bool is_known_intact(const audit *self, const wb_loan *loan) {
    const wb_loan *known = (const wb_loan *)self->intact.data;
    for (size_t i = self->intact.size / sizeof *known; i--;)
        if (known[i].generation == loan->generation && strcmp(known[i].sha256, loan->sha256) == 0)
            return true;
    return false;
}

/* Damage elsewhere in a holder does not spoil the value that it lends. */
static wb_status check_loan(audit *self, size_t index, const wb_loan *loan, wb_error *err) {
    wb_finding *found = &self->findings[index];
    found->borrows = true;
    if (is_known_intact(self, loan))
        return WB_OK;
    wb_status status =
        wb_shared_check(self->history, &self->history->appendix.frames[index], loan, err);
    if (status == WB_ERR_IO || status == WB_ERR_MEMORY)
        return status;
    if (!status) {
        wb_buffer_put(&self->intact, loan, sizeof *loan);
        return wb_buffer_check(&self->intact, err);
    }
    found->unusable = true;
    wb_error_set(
        err, WB_ERR_LINEAGE,
        "a file or a metadata value that it shares with generation %u is missing or damaged",
        loan->generation);
    report_problem(self, index, err);
    return WB_OK;
}

/* A mismatch of the whole payload's CRC says more than whatever reading its manifest ran into. */
static wb_status open_checked(const audit *self, size_t index, wb_payload *payload, wb_error *err) {
    const wb_history *history = self->history;
    const wb_frame *frame = &history->appendix.frames[index];
    wb_finding *found = &self->findings[index];
    WB_TRY(wb_frame_sum(history->file, frame, history->run, &found->sums, err));
    wb_status status = wb_payload_open(history->holder, frame, payload, err);
    if (status == WB_ERR_IO || status == WB_ERR_MEMORY)
        return status;
    if (wb_frame_match_crc(history->file, frame, found->sums.crc32, err))
        status = err->status;
    else if (payload->document && frame->crc32 != found->sums.crc32)
        status = wb_fail(err, WB_ERR_CHECKSUM, "its header is damaged: the CRC-32 is missing");
    found->too_new = status == WB_ERR_UNSUPPORTED;
    found->damaged = status && !found->too_new;
    if (status)
        report_problem(self, index, err);
    return WB_OK;
}

static wb_status audit_record(audit *self, size_t index, wb_payload *payload, wb_error *err) {
    wb_finding *found = &self->findings[index];
    found->parent = WB_ABSENT;
    WB_TRY(open_checked(self, index, payload, err));
    const wb_manifest *manifest = payload->document ? &payload->manifest : NULL;
    if (manifest) {
        memcpy(found->id, manifest->id, sizeof found->id);
        memcpy(found->base, manifest->base, sizeof found->base);
        if (manifest->parent)
            find_parent(self, index, manifest, err);
        for (size_t i = 0; i < manifest->loan_count && !found->unusable; i++)
            WB_TRY(check_loan(self, index, &manifest->loans[i], err));
    }
    return check_link(self, index, manifest, err);
}

wb_status wb_history_audit(const wb_history *history, wb_report *report, wb_finding **out,
                           wb_error *err) {
    *out = calloc(history->appendix.count + 1, sizeof **out);
    audit self = {.history = history, .report = report, .findings = *out};
    wb_status status = *out ? WB_OK : wb_fail_memory(err);
    for (size_t i = 0; i < history->appendix.count && !status; i++) {
        wb_payload payload = {0};
        status = audit_record(&self, i, &payload, err);
        wb_payload_close(&payload);
    }
    wb_buffer_free(&self.intact);
    return status;
}
