#include "lineage/history.h"

#include <inttypes.h>

#include "base/text.h"
#include "lineage/shared.h"
#include "os/parallel.h"
#include "os/path.h"

enum { SHORTEST_ID = 8 };

/* ---- Opening -------------------------------------------------------------------------------- */

static wb_status open_file(const char *path, wb_lock lock, const wb_run *run, wb_file **out,
                           wb_error *err) {
    if (lock == WB_LOCK_SHARED)
        return wb_file_open_locked(path, WB_READ, lock, run, out, err);
    wb_arena arena = {0};
    wb_status status = wb_path_for_writing(&arena, path, &path, err);
    if (!status)
        status = wb_file_open_locked(path, WB_READ_WRITE, lock, run, out, err);
    wb_arena_free(&arena);
    return status;
}

/* Only the opened model says which file to lock, and that file may be replaced meanwhile. */
static wb_status try_open(const char *path, wb_lock lock, const wb_open_options *options,
                          wb_history *out, bool *current, wb_error *err) {
    wb_file *file;
    wb_file_status locked;
    WB_TRY(wb_open(path, options, &out->base, err));
    const wb_model *first = wb_model_part(out->base, 0);
    if (strcmp(first->format, "hk") != 0)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "%s: only HK files carry a history, and this is %s: convert it to .hk first",
                       path, first->format);
    WB_TRY(open_file(first->file->file->path, lock, out->run, &file, err));
    WB_TRY(wb_holder_new(file, &out->holder, err));
    out->file = file;
    WB_TRY(wb_file_stat(file, &locked, err));
    *current = wb_same_file(&locked, &first->status);
    return WB_OK;
}

wb_status wb_history_open(const char *path, wb_lock lock, const wb_open_options *options,
                          const wb_run *run, wb_history *out, wb_error *err) {
    for (;;) {
        bool current = false;
        *out = (wb_history){.run = run};
        WB_TRY(try_open(path, lock, options, out, &current, err));
        if (current)
            return wb_appendix_scan(out->file, run, &out->appendix, err);
        wb_history_close(out);
    }
}

/* Lazy tensors may keep the file open, but never locked. */
void wb_history_close(wb_history *history) {
    if (history->file)
        wb_file_unlock(history->file);
    wb_appendix_free(&history->appendix);
    wb_source_release(history->holder);
    wb_model_release(history->base);
    *history = (wb_history){0};
}

wb_status wb_history_fingerprint(wb_history *history, wb_error *err) {
    if (history->fingerprint[0])
        return WB_OK;
    return wb_model_fingerprint(history->base, history->run, history->fingerprint, err);
}

/* ---- Finding records ------------------------------------------------------------------------ */

wb_status wb_foreign_id(const wb_history *history, const wb_frame *frame, char out[WB_DIGEST_HEX],
                        wb_error *err) {
    wb_sums sums;
    wb_frame unlinked = *frame;
    memset(unlinked.link, 0, sizeof unlinked.link);
    WB_TRY(wb_frame_sum(history->file, &unlinked, history->run, &sums, err));
    wb_hex(sums.digest, sizeof sums.digest, out);
    return WB_OK;
}

wb_status wb_history_identify(const wb_history *history, const wb_frame *frame, wb_payload *payload,
                              char id[WB_DIGEST_HEX], wb_report *report, wb_error *err) {
    wb_status status = wb_payload_open(history->holder, frame, payload, err);
    WB_TRY(wb_report_absorb(report, status == WB_ERR_UNSUPPORTED ? WB_ERR_FORMAT : status, err));
    if (!payload->document)
        return wb_foreign_id(history, frame, id, err);
    memcpy(id, payload->manifest.id, WB_DIGEST_HEX);
    return WB_OK;
}

const wb_frame *wb_history_head(const wb_history *history) {
    for (size_t i = history->appendix.count; i--;) {
        const wb_frame *frame = &history->appendix.frames[i];
        if (frame->flags & WB_FRAME_ACTIVE && wb_frame_changes_weights(frame))
            return frame;
    }
    return NULL;
}

static wb_status find_number(const wb_history *history, int64_t generation, const wb_frame **out,
                             wb_error *err) {
    const wb_appendix *appendix = &history->appendix;
    uint32_t newest = 0;
    for (size_t i = 0; i < appendix->count && generation != 0; i++) {
        const wb_frame *frame = &appendix->frames[i];
        newest = (uint32_t)wb_max(newest, frame->generation);
        if (frame->generation != generation)
            continue;
        if (*out)
            return wb_fail(err, WB_ERR_LINEAGE,
                           "generation %" PRId64 " is ambiguous, since several records have that "
                           "number: pick one from the log, or give its id",
                           generation);
        *out = frame;
    }
    if (*out || generation == 0)
        return WB_OK;
    return wb_fail(err, WB_ERR_LINEAGE,
                   "there is no generation %" PRId64 ": the highest is %u, and 0 is the base",
                   generation, newest);
}

/* The newest record whose id starts with `prefix`, of one generation unless that is negative. */
static wb_status find_id(const wb_history *history, int64_t generation, wb_str prefix,
                         const wb_frame **out, wb_error *err) {
    char id[WB_DIGEST_HEX], found[WB_DIGEST_HEX];
    for (size_t i = history->appendix.count; i-- && prefix.size < sizeof id;) {
        const wb_frame *frame = &history->appendix.frames[i];
        wb_payload payload;
        if (generation >= 0 && frame->generation != generation)
            continue;
        wb_status status = wb_history_identify(history, frame, &payload, id, NULL, err);
        wb_payload_close(&payload);
        WB_TRY(status);
        if (!wb_str_equal(prefix, (wb_str){id, prefix.size}))
            continue;
        if (*out && strcmp(id, found) != 0)
            return wb_fail(err, WB_ERR_LINEAGE, "several ids start with '%.*s': give more digits",
                           WB_SHOW(prefix));
        *out = *out ? *out : frame;
        memcpy(found, id, sizeof id);
    }
    return WB_OK;
}

static wb_status find_record(const wb_history *history, wb_ref ref, const wb_frame **out,
                             wb_error *err) {
    if (ref.generation >= 0 && ref.text.size == WB_DIGEST_HEX - 1)
        WB_TRY(find_id(history, ref.generation, ref.text, out, err));
    if (*out)
        return WB_OK;
    /* Damage that hides a record's id is the better explanation. */
    for (size_t i = 0; i < history->appendix.count; i++) {
        wb_payload payload;
        if (history->appendix.frames[i].generation != ref.generation)
            continue;
        WB_TRY(wb_payload_open(history->holder, &history->appendix.frames[i], &payload, err));
        wb_payload_close(&payload);
    }
    return wb_fail(err, WB_ERR_LINEAGE,
                   "generation %" PRId64 " with the id %.*s is gone: it was discarded or dropped, "
                   "or it belongs to another file",
                   ref.generation, (int)wb_min(ref.text.size, 12), ref.text.data);
}

static bool could_be_id(wb_str text) {
    for (size_t i = 0; i < text.size; i++)
        if (!text.data[i] || !strchr("0123456789abcdef", text.data[i]))
            return false;
    return text.size >= SHORTEST_ID;
}

static wb_status find_text(const wb_history *history, wb_str text, const wb_frame **out,
                           wb_error *err) {
    if (wb_str_is(text, "base"))
        return WB_OK;
    for (size_t i = history->appendix.count; i-- && !*out && text.size;)
        if (wb_str_equal(text, history->appendix.frames[i].name))
            *out = &history->appendix.frames[i];
    if (!*out && could_be_id(text))
        WB_TRY(find_id(history, -1, text, out, err));
    if (*out)
        return WB_OK;
    return wb_fail(err, WB_ERR_LINEAGE, "no record has the name or id '%.*s': the log lists them",
                   WB_SHOW(text));
}

static bool means_head(wb_ref ref) {
    return ref.kind == WB_REF_DEFAULT || (ref.kind == WB_REF_TEXT && wb_str_is(ref.text, "head"));
}

wb_status wb_history_resolve(const wb_history *history, wb_ref ref, const wb_frame **out,
                             wb_error *err) {
    *out = means_head(ref) ? wb_history_head(history) : NULL;
    wb_status status = means_head(ref)             ? WB_OK
                       : ref.kind == WB_REF_NUMBER ? find_number(history, ref.generation, out, err)
                       : ref.kind == WB_REF_TEXT   ? find_text(history, ref.text, out, err)
                                                   : find_record(history, ref, out, err);
    if (status == WB_ERR_LINEAGE && history->appendix.tail == WB_TAIL_HIDING)
        return wb_appendix_match_end(&history->appendix, history->file, err);
    if (status)
        wb_error_prefix(err, "%s", history->file->path);
    return status;
}

wb_status wb_history_resolve_weights(const wb_history *history, wb_ref ref, const wb_frame **out,
                                     wb_error *err) {
    /* The real head is among the records that are out of reach. */
    if (means_head(ref) && history->appendix.tail == WB_TAIL_HIDING)
        WB_TRY(wb_appendix_match_end(&history->appendix, history->file, err));
    WB_TRY(wb_history_resolve(history, ref, out, err));
    if (!*out || wb_frame_changes_weights(*out))
        return WB_OK;
    wb_error_set(err, WB_ERR_LINEAGE, "a %s record changes no weights: name one that does",
                 wb_record_kinds[(*out)->kind]);
    return wb_frame_blame(history->file, *out, err);
}

/* ---- Replaying ------------------------------------------------------------------------------ */

typedef struct ancestor {
    const wb_frame *frame;
    wb_payload payload;
} ancestor;

static wb_status open_parent(const wb_history *history, ancestor child, ancestor *out,
                             wb_error *err) {
    const wb_manifest *manifest = &child.payload.manifest;
    for (size_t i = (size_t)(child.frame - history->appendix.frames); i--;) {
        out->frame = &history->appendix.frames[i];
        if (out->frame->generation != manifest->parent ||
            manifest->parent >= child.frame->generation)
            continue;
        WB_TRY(wb_payload_open(history->holder, out->frame, &out->payload, err));
        if (out->payload.document && strcmp(out->payload.manifest.id, manifest->parent_id) == 0)
            return WB_OK;
        wb_payload_close(&out->payload);
    }
    wb_error_set(err, WB_ERR_LINEAGE, "it applies on generation %u, which is missing or damaged",
                 manifest->parent);
    return wb_frame_blame(history->file, child.frame, err);
}

/* From the frame itself back to the one that applies on the base. */
static wb_status list_ancestors(const wb_history *history, const wb_frame *frame, wb_buffer *list,
                                wb_error *err) {
    ancestor *next = wb_buffer_grow(list, sizeof *next);
    if (!next)
        return wb_fail_memory(err);
    next->frame = frame;
    WB_TRY(wb_payload_open(history->holder, frame, &next->payload, err));
    if (!next->payload.document) {
        wb_error_set(err, WB_ERR_LINEAGE,
                     "it is a foreign %s, whose payload is opaque bytes that cannot be applied: "
                     "extract them, or name another generation or the base",
                     wb_record_kinds[frame->kind]);
        return wb_frame_blame(history->file, frame, err);
    }
    while (next->payload.manifest.parent != 0) {
        next = wb_buffer_grow(list, sizeof *next);
        if (!next)
            return wb_fail_memory(err);
        WB_TRY(open_parent(history, next[-1], next, err));
    }
    return WB_OK;
}

static wb_status apply_record(const wb_history *history, const ancestor *record, wb_replay *out,
                              wb_error *err) {
    const wb_manifest *manifest = &record->payload.manifest;
    if (strcmp(manifest->base, history->fingerprint) != 0)
        return wb_fail(
            err, WB_ERR_LINEAGE,
            "it was made for a base with the fingerprint %.12s, and this one's is %.12s: "
            "the base tensors are damaged or were replaced",
            manifest->base, history->fingerprint);
    WB_TRY(wb_shared_borrow(history, record->frame, &record->payload, err));
    WB_TRY(wb_steps_parse(record->payload.document, manifest->operations, &out->steps, err));
    for (size_t i = 0; i < manifest->operations->count; i++) {
        WB_TRY(wb_run_tick(history->run, i, manifest->operations->count, err));
        WB_TRY(wb_state_apply(&out->state, record->frame->generation, &out->steps[i], err));
    }
    return WB_OK;
}

static wb_status apply_ancestors(wb_history *history, ancestor *list, size_t count, wb_replay *out,
                                 wb_error *err) {
    WB_TRY(wb_history_fingerprint(history, err));
    while (count--) {
        if (apply_record(history, &list[count], out, err)) {
            if (err->status == WB_ERR_ARGUMENT || err->status == WB_ERR_NOT_FOUND)
                err->status = WB_ERR_FORMAT; /* the file is at fault, not the caller */
            return wb_frame_blame(history->file, list[count].frame, err);
        }
        wb_payload_close(&out->payload);
        out->payload = list[count].payload;
        list[count].payload = (wb_payload){0};
    }
    return WB_OK;
}

wb_status wb_history_replay(wb_history *history, const wb_frame *frame, wb_replay *out,
                            wb_error *err) {
    WB_TRY(wb_state_start(&out->state, history->base, err));
    if (!frame)
        return WB_OK;
    wb_buffer list = {0};
    wb_status status = list_ancestors(history, frame, &list, err);
    ancestor *ancestors = (ancestor *)list.data;
    size_t count = list.size / sizeof *ancestors;
    if (!status)
        status = apply_ancestors(history, ancestors, count, out, err);
    for (size_t i = 0; i < count; i++)
        wb_payload_close(&ancestors[i].payload);
    wb_buffer_free(&list);
    return status;
}

void wb_replay_free(wb_replay *replay) {
    wb_state_free(&replay->state);
    wb_payload_close(&replay->payload);
}
