#include "lineage/refs.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"

enum { SHORTEST_ID = 8 };

typedef struct entry {
    size_t older; /* the position of the next older record with its number, or WB_ABSENT */
    size_t alike; /* the same for the first SHORTEST_ID digits of its id */
    char id[WB_DIGEST_HEX]; /* empty until it is needed */
} entry;

/* Each index gives the position of the newest record. */
struct wb_refs {
    wb_index numbers, names;
    wb_index ids; /* by their first SHORTEST_ID digits; empty until one is looked up */
    const wb_frame *head;
    uint32_t highest;
    entry entries[];
};

/* ---- The indexes ---------------------------------------------------------------------------- */

static wb_str number_key(const uint32_t *generation) {
    return (wb_str){(const char *)generation, sizeof *generation};
}

/* Records are added newest first. `oldest` has the end of the chain that starts at each one. */
static wb_status index_frame(struct wb_refs *refs, const wb_frame *frame, size_t position,
                             size_t *oldest, wb_error *err) {
    size_t newest;
    refs->highest = (uint32_t)wb_max(refs->highest, frame->generation);
    if (!refs->head && frame->flags & WB_FRAME_ACTIVE && wb_frame_changes_weights(frame))
        refs->head = frame;
    if (frame->name.size)
        WB_TRY(wb_index_add(&refs->names, frame->name, position, &newest, err));
    WB_TRY(wb_index_add(&refs->numbers, number_key(&frame->generation), position, &newest, err));
    refs->entries[position].older = WB_ABSENT;
    if (newest != WB_ABSENT)
        refs->entries[oldest[newest]].older = position;
    oldest[newest == WB_ABSENT ? position : newest] = position;
    return WB_OK;
}

wb_status wb_refs_new(wb_history *history, wb_error *err) {
    size_t count = history->appendix.count;
    size_t *oldest = calloc(count + 1, sizeof *oldest);
    history->refs = calloc(1, sizeof *history->refs + count * sizeof(entry));
    wb_status status = oldest && history->refs ? WB_OK : wb_fail_memory(err);
    for (size_t i = count; !status && i--;)
        status = index_frame(history->refs, &history->appendix.frames[i], i, oldest, err);
    free(oldest);
    return status;
}

void wb_refs_free(struct wb_refs *refs) {
    if (!refs)
        return;
    wb_index_free(&refs->numbers);
    wb_index_free(&refs->names);
    wb_index_free(&refs->ids);
    free(refs);
}

static const wb_frame *frame_at(const wb_history *history, size_t position) {
    return position == WB_ABSENT ? NULL : &history->appendix.frames[position];
}

static entry *entry_of(const wb_history *history, const wb_frame *frame) {
    return &history->refs->entries[frame - history->appendix.frames];
}

const wb_frame *wb_history_numbered(const wb_history *history, int64_t generation,
                                    const wb_frame *after) {
    uint32_t number = (uint32_t)generation;
    if (after)
        return frame_at(history, entry_of(history, after)->older);
    if (number != generation)
        return NULL;
    return frame_at(history, wb_index_find(&history->refs->numbers, number_key(&number)));
}

const wb_frame *wb_history_head(const wb_history *history) {
    return history->refs->head;
}

/* ---- Ids ------------------------------------------------------------------------------------ */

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

static wb_status learn_id(const wb_history *history, const wb_frame *frame, wb_error *err) {
    char *id = entry_of(history, frame)->id;
    wb_payload payload;
    if (id[0])
        return WB_OK;
    wb_status status = wb_history_identify(history, frame, &payload, id, NULL, err);
    wb_payload_close(&payload);
    return status;
}

static wb_status index_ids(const wb_history *history, wb_error *err) {
    struct wb_refs *refs = history->refs;
    for (size_t i = history->appendix.count, newest; i--;) {
        entry *own = &refs->entries[i];
        WB_TRY(learn_id(history, frame_at(history, i), err));
        WB_TRY(wb_index_add(&refs->ids, (wb_str){own->id, SHORTEST_ID}, i, &newest, err));
        size_t *link = newest == WB_ABSENT ? NULL : &refs->entries[newest].alike;
        own->alike = link ? *link : WB_ABSENT;
        if (link)
            *link = i;
    }
    return WB_OK;
}

/* ---- Resolving ------------------------------------------------------------------------------ */

static wb_status find_number(const wb_history *history, int64_t generation, const wb_frame **out,
                             wb_error *err) {
    if (generation == 0)
        return WB_OK;
    *out = wb_history_numbered(history, generation, NULL);
    if (!*out)
        return wb_fail(err, WB_ERR_LINEAGE,
                       "there is no generation %" PRId64 ": the highest is %u, and 0 is the base",
                       generation, history->refs->highest);
    if (wb_history_numbered(history, generation, *out))
        return wb_fail(err, WB_ERR_LINEAGE,
                       "generation %" PRId64 " is ambiguous, since several records have that "
                       "number: pick one from the log, or give its id",
                       generation);
    return WB_OK;
}

/* The newest record whose id starts with `prefix`, which has at least SHORTEST_ID digits. */
static wb_status find_id(const wb_history *history, wb_str prefix, const wb_frame **out,
                         wb_error *err) {
    const struct wb_refs *refs = history->refs;
    if (!refs->ids.count)
        WB_TRY(index_ids(history, err));
    for (size_t i = wb_index_find(&refs->ids, (wb_str){prefix.data, SHORTEST_ID}); i != WB_ABSENT;
         i = refs->entries[i].alike) {
        const char *id = refs->entries[i].id;
        if (!wb_str_equal(prefix, (wb_str){id, prefix.size}))
            continue;
        if (*out && strcmp(id, entry_of(history, *out)->id) != 0)
            return wb_fail(err, WB_ERR_LINEAGE, "several ids start with '%.*s': give more digits",
                           WB_SHOW(prefix));
        if (!*out || *out < frame_at(history, i))
            *out = frame_at(history, i);
    }
    return WB_OK;
}

static wb_status find_record(const wb_history *history, wb_ref ref, const wb_frame **out,
                             wb_error *err) {
    while ((*out = wb_history_numbered(history, ref.generation, *out))) {
        WB_TRY(learn_id(history, *out, err));
        if (wb_str_is(ref.text, entry_of(history, *out)->id))
            return WB_OK;
    }
    /* Damage that hides a record's id is the better explanation. */
    const wb_frame *frame = NULL;
    while ((frame = wb_history_numbered(history, ref.generation, frame))) {
        wb_payload payload;
        WB_TRY(wb_payload_open(history->holder, frame, &payload, err));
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
    return text.size >= SHORTEST_ID && text.size < WB_DIGEST_HEX;
}

/* Splits "<run>/<name>" by a record's name, since either part may hold slashes. */
static bool split_run(wb_str text, wb_str name, wb_str *run_name) {
    if (!name.size || text.size < name.size + 2)
        return false;
    *run_name = (wb_str){text.data, text.size - name.size - 1};
    return text.data[run_name->size] == '/' &&
           wb_str_equal(wb_str_after(text, run_name->size + 1), name);
}

static wb_status find_in_run(const wb_history *history, wb_str text, const wb_frame **out,
                             wb_error *err) {
    for (size_t i = history->appendix.count; i-- && !*out;) {
        const wb_frame *frame = frame_at(history, i);
        wb_str run_name;
        wb_payload payload;
        if (!split_run(text, frame->name, &run_name))
            continue;
        WB_TRY(wb_payload_open(history->holder, frame, &payload, err));
        if (wb_str_equal(payload.manifest.run_name, run_name))
            *out = frame;
        wb_payload_close(&payload);
    }
    return WB_OK;
}

static wb_status find_text(const wb_history *history, wb_str text, const wb_frame **out,
                           wb_error *err) {
    if (wb_str_is(text, "base"))
        return WB_OK;
    *out = frame_at(history, wb_index_find(&history->refs->names, text));
    if (!*out)
        WB_TRY(find_in_run(history, text, out, err));
    if (!*out && could_be_id(text))
        WB_TRY(find_id(history, text, out, err));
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
    wb_status status = WB_OK;
    *out = NULL;
    if (means_head(ref))
        *out = wb_history_head(history);
    else if (ref.kind == WB_REF_NUMBER)
        status = find_number(history, ref.generation, out, err);
    else if (ref.kind == WB_REF_TEXT)
        status = find_text(history, ref.text, out, err);
    else
        status = find_record(history, ref, out, err);
    if (status == WB_ERR_LINEAGE && history->appendix.tail == WB_TAIL_HIDING)
        return wb_appendix_match_end(&history->appendix, history->file, err);
    if (status)
        wb_error_name_file(err, history->file->path);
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
