/* wb_verify: the base, and for HK every record, every link and every checkout. */
#include "measure/verify.h"

#include <stdlib.h>

#include "lineage/audit.h"
#include "lineage/delta.h"
#include "os/parallel.h"

static wb_status decode_deltas(const wb_history *history, const wb_state *state, uint32_t after,
                               wb_report *report, wb_error *err) {
    const wb_stored *stored;
    for (size_t i = 0; (stored = wb_state_stored(state, i)); i++) {
        if (stored->generation <= after || !wb_delta_depth(stored->tensor))
            continue;
        wb_status status = wb_tensor_validate(stored->tensor, true, history->run, err);
        if (status == WB_ERR_UNSUPPORTED) {
            wb_report_add(report, WB_NOTE_INFO, "the deltas were not decoded: %s", err->message);
            return WB_OK;
        }
        if (status)
            wb_error_prefix(err, "generation %u", stored->generation);
        WB_TRY(wb_report_absorb(report, status, err));
    }
    return WB_OK;
}

/* Marks the record and its ancestors, and decodes the deltas of those that were not marked. */
static wb_status check_checkout(wb_history *history, wb_finding *findings, size_t index,
                                wb_report *report, wb_error *err) {
    const wb_frame *frames = history->appendix.frames;
    size_t ancestor = index;
    for (; ancestor != WB_ABSENT && !findings[ancestor].marked;
         ancestor = findings[ancestor].parent)
        findings[ancestor].marked = true;
    wb_replay replay = {0};
    wb_status status = wb_history_replay(history, &frames[index], &replay, err);
    if (!status)
        status =
            decode_deltas(history, &replay.state,
                          ancestor == WB_ABSENT ? 0 : frames[ancestor].generation, report, err);
    wb_replay_free(&replay);
    return wb_report_absorb(report, status == WB_ERR_UNSUPPORTED ? WB_ERR_FORMAT : status, err);
}

/* Newest first, so that a chain is replayed once and not once for each of its links. */
static wb_status check_checkouts(wb_history *history, wb_finding *findings, wb_report *report,
                                 wb_error *err) {
    bool other_base = false;
    for (size_t i = history->appendix.count; i--;) {
        const wb_finding *found = &findings[i];
        if (!found->id[0] || found->marked || found->damaged || found->stranded)
            continue;
        WB_TRY(
            wb_run_tick(history->run, history->appendix.count - i, history->appendix.count, err));
        WB_TRY(wb_history_fingerprint(history, err));
        bool mismatch = strcmp(found->base, history->fingerprint) != 0;
        if (!mismatch || !other_base) /* once is enough to hear that */
            WB_TRY(check_checkout(history, findings, i, report, err));
        other_base |= mismatch;
    }
    return WB_OK;
}

static wb_status check_history(const char *path, const wb_run *run, wb_report *report,
                               wb_error *err) {
    wb_history history;
    wb_finding *findings = NULL;
    /* What a default opening would refuse has been reported with the base. */
    wb_open_options unchecked = {.verify = WB_VERIFY_NEVER, .run = run ? *run : (wb_run){0}};
    wb_status status = wb_history_open(path, WB_LOCK_SHARED, &unchecked, run, &history, err);
    if (!status)
        status = wb_history_audit(&history, report, &findings, err);
    if (!status)
        status = check_checkouts(&history, findings, report, err);
    if (!status)
        status = wb_appendix_match_end(&history.appendix, history.file, err);
    free(findings);
    wb_history_close(&history);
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
