#include "lineage/shared.h"

#include "base/text.h"
#include "model/op_kinds.h"

enum {
    SMALLEST_SHARED = 1024,
    /* How far back an append looks for a holder. A miss costs only space. */
    RECENT_RECORDS = 64,
};

/* A damaged or missing record is an answer to a search. A failing disk or allocator is not. */
static bool is_fatal(wb_status status) {
    return status == WB_ERR_IO || status == WB_ERR_MEMORY || status == WB_ERR_CANCELLED;
}

static const wb_tensor *held_value(const wb_payload *payload, const char *sha256) {
    if (!payload->document)
        return NULL;
    return wb_model_find(payload->document, wb_cstr(wb_name_shared(sha256).text));
}

wb_status wb_shared_find(const wb_history *history, const wb_frame *frame, const wb_loan *loan,
                         wb_tensor **out, const wb_frame **holder, wb_error *err) {
    *holder = NULL;
    while ((*holder = wb_history_numbered(history, loan->generation, *holder))) {
        wb_payload payload;
        if (*holder >= frame)
            continue;
        wb_status status = wb_payload_open(history->holder, *holder, &payload, err);
        if (is_fatal(status))
            return status;
        const wb_tensor *value = held_value(&payload, loan->sha256);
        *out = value ? wb_tensor_retain(value) : NULL;
        wb_payload_close(&payload);
        if (*out)
            return WB_OK;
    }
    return wb_fail(err, WB_ERR_LINEAGE,
                   "generation %u, which holds one of its files or metadata values, is missing or "
                   "damaged",
                   loan->generation);
}

wb_status wb_shared_borrow(const wb_history *history, const wb_frame *frame,
                           const wb_payload *payload, wb_error *err) {
    for (size_t i = 0; i < payload->manifest.loan_count; i++) {
        const wb_frame *holder;
        wb_tensor *value;
        WB_TRY(wb_shared_find(history, frame, &payload->manifest.loans[i], &value, &holder, err));
        WB_TRY(wb_model_adopt(payload->document, value, err));
    }
    return WB_OK;
}

static wb_status hash_bytes(const wb_tensor *value, char out[WB_DIGEST_HEX], wb_error *err) {
    const wb_source *bytes = value->streams[WB_STREAM_DATA];
    uint8_t piece[64 << 10], digest[WB_SHA256_SIZE];
    wb_sha256 sha;
    wb_sha256_start(&sha);
    for (uint64_t at = 0; at < bytes->size; at += sizeof piece) {
        size_t size = wb_min(sizeof piece, bytes->size - at);
        WB_TRY(wb_source_read(bytes, at, size, piece, err));
        wb_sha256_add(&sha, piece, size);
    }
    wb_sha256_finish(&sha, digest);
    wb_hex(digest, sizeof digest, out);
    return WB_OK;
}

wb_status wb_shared_check(const wb_history *history, const wb_frame *frame, const wb_loan *loan,
                          wb_error *err) {
    const wb_frame *holder;
    wb_tensor *value;
    char sha256[WB_DIGEST_HEX];
    WB_TRY(wb_shared_find(history, frame, loan, &value, &holder, err));
    wb_status status = hash_bytes(value, sha256, err);
    wb_tensor_release(value);
    if (!status && strcmp(sha256, loan->sha256) != 0)
        return wb_fail(err, WB_ERR_CHECKSUM, "the value that it shares with generation %u differs",
                       loan->generation);
    return status;
}

/* ---- Planning a new record ------------------------------------------------------------------ */

/* The generation that holds the value, as far as this payload tells, or 0. */
static uint32_t named_holder(const wb_frame *frame, const wb_payload *payload, const char *sha256) {
    for (size_t i = 0; i < payload->manifest.loan_count; i++)
        if (strcmp(payload->manifest.loans[i].sha256, sha256) == 0)
            return payload->manifest.loans[i].generation;
    return held_value(payload, sha256) ? frame->generation : 0;
}

static bool needs_holder(const wb_step *step) {
    return step->sha256[0] && step->op.a;
}

/* Takes out a loan for each step whose value this payload leads to, if those bytes are intact. */
static wb_status borrow_through(const wb_history *history, const wb_frame *frame,
                                const wb_payload *payload, wb_step *steps, size_t count,
                                wb_buffer *loans, wb_error *err) {
    const wb_frame *end = history->appendix.frames + history->appendix.count;
    for (wb_step *step = steps; step < steps + count; step++) {
        wb_loan loan = {0};
        if (needs_holder(step))
            loan.generation = named_holder(frame, payload, step->sha256);
        if (!loan.generation)
            continue;
        memcpy(loan.sha256, step->sha256, sizeof loan.sha256);
        wb_status status = wb_shared_check(history, end, &loan, err);
        if (is_fatal(status))
            return status;
        if (status)
            continue;
        wb_buffer_put(loans, &loan, sizeof loan);
        step->op.a = NULL;
    }
    return wb_buffer_check(loans, err);
}

/* Of two steps with the same value, only the first keeps its operand. */
static wb_status name_values(wb_step *steps, size_t count, wb_index *seen, wb_error *err) {
    for (size_t i = 0, earlier; i < count; i++) {
        wb_step *step = &steps[i];
        bool is_value = wb_op_effect_of(step->op.kind) == WB_EFFECT_ENTRY;
        if (!is_value || !step->op.a || wb_tensor_nbytes(step->op.a) < SMALLEST_SHARED)
            continue;
        WB_TRY(hash_bytes(step->op.a, step->sha256, err));
        WB_TRY(wb_index_add(seen, wb_cstr(step->sha256), i, &earlier, err));
        if (earlier != WB_ABSENT)
            step->op.a = NULL;
    }
    return WB_OK;
}

static bool any_needs_holder(const wb_step *steps, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (needs_holder(&steps[i]))
            return true;
    return false;
}

wb_status wb_shared_plan(const wb_history *history, wb_step *steps, size_t count, wb_buffer *loans,
                         wb_error *err) {
    wb_index seen = {0};
    wb_status status = name_values(steps, count, &seen, err);
    wb_index_free(&seen);
    size_t total = history->appendix.count, recent = wb_min(total, RECENT_RECORDS);
    for (size_t back = 1; back <= recent && !status && any_needs_holder(steps, count); back++) {
        const wb_frame *frame = &history->appendix.frames[total - back];
        wb_payload payload;
        status = wb_payload_open(history->holder, frame, &payload, err);
        if (!is_fatal(status))
            status = borrow_through(history, frame, &payload, steps, count, loans, err);
        wb_payload_close(&payload);
    }
    return status;
}
