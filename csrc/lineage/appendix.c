#include "lineage/appendix.h"

#include <inttypes.h>

const char *const wb_record_kinds[] = {
    NULL, "lora_adapter", "delta_patch", "new_layer", "code_eval", "kv_cache_sink", "topology_head",
};
const char *const wb_frame_metric_names[] = {"loss", "accuracy", "pass_rate", "custom"};

/* ---- One record ----------------------------------------------------------------------------- */

/* The name and the target get their sizes only. */
static wb_frame decode(const void *header, uint64_t offset) {
    const uint8_t *in = header;
    wb_frame frame = {.offset = offset, .kind = in[0], .flags = in[WB_FRAME_FLAGS_AT]};
    frame.name.size = wb_load_u16(in + 2);
    frame.generation = wb_load_u32(in + 4);
    frame.timestamp = wb_load_u64(in + 8);
    memcpy(frame.link, in + 16, sizeof frame.link);
    memcpy(frame.metrics, in + 48, sizeof frame.metrics);
    frame.target.size = wb_load_u16(in + 64);
    frame.reserved = wb_load_u16(in + 66);
    frame.crc32 = wb_load_u32(in + 68);
    frame.size = wb_load_u64(in + 72);
    return frame;
}

void wb_frame_encode(const wb_frame *frame, uint8_t out[WB_FRAME_SIZE]) {
    out[0] = frame->kind;
    out[WB_FRAME_FLAGS_AT] = frame->flags;
    wb_store_u16(out + 2, (uint16_t)frame->name.size);
    wb_store_u32(out + 4, frame->generation);
    wb_store_u64(out + 8, frame->timestamp);
    memcpy(out + 16, frame->link, sizeof frame->link);
    memcpy(out + 48, frame->metrics, sizeof frame->metrics);
    wb_store_u16(out + 64, (uint16_t)frame->target.size);
    wb_store_u16(out + 66, frame->reserved);
    wb_store_u32(out + 68, frame->crc32);
    wb_store_u64(out + 72, frame->size);
}

wb_status wb_frame_write(const wb_file *file, const wb_frame *frame, wb_error *err) {
    uint8_t header[WB_FRAME_SIZE];
    wb_frame_encode(frame, header);
    wb_buffer bytes = {0};
    wb_buffer_put(&bytes, header + 1, sizeof header - 1);
    wb_buffer_put_str(&bytes, frame->name);
    wb_buffer_put_str(&bytes, frame->target);
    wb_status status = wb_buffer_check(&bytes, err);
    if (status == WB_OK)
        status = wb_file_write(file, frame->offset + 1, bytes.data, bytes.size, err);
    wb_buffer_free(&bytes);
    return status;
}

wb_status wb_frame_is_in_place(const wb_file *file, const wb_frame *frame, bool *out,
                               wb_error *err) {
    uint8_t expected[WB_FRAME_SIZE], found[WB_FRAME_SIZE];
    wb_error why;
    *out = false;
    if (wb_file_read(file, frame->offset, found, sizeof found, &why))
        return why.status == WB_ERR_FORMAT ? WB_OK : (*err = why).status;
    wb_frame_encode(frame, expected);
    expected[WB_FRAME_FLAGS_AT] = found[WB_FRAME_FLAGS_AT];
    *out = memcmp(expected, found, sizeof found) == 0;
    return WB_OK;
}

wb_status wb_frame_blame(const wb_file *file, const wb_frame *frame, wb_error *err) {
    if (err->internal & WB_NAMES_FILE)
        return err->status;
    if (frame->name.size)
        wb_error_prefix(err, "generation %u ('%.*s')", frame->generation, WB_SHOW(frame->name));
    else
        wb_error_prefix(err, "generation %u", frame->generation);
    wb_error_name_file(err, file->path);
    return err->status;
}

/* SHA-256 of the header without its ACTIVE flag, then of `link`. */
static void digest_frame(const wb_frame *frame, const uint8_t link[WB_SHA256_SIZE],
                         uint8_t out[WB_SHA256_SIZE]) {
    uint8_t header[WB_FRAME_SIZE];
    wb_frame_encode(frame, header);
    header[WB_FRAME_FLAGS_AT] &= (uint8_t)~WB_FRAME_ACTIVE;
    wb_sha256 sha;
    wb_sha256_start(&sha);
    wb_sha256_add(&sha, header, sizeof header);
    wb_sha256_add(&sha, link, WB_SHA256_SIZE);
    wb_sha256_finish(&sha, out);
}

typedef struct summing {
    wb_sha256 sha;
    uint32_t crc32;
} summing;

static wb_status sum_piece(void *context, wb_str piece, wb_error *err) {
    (void)err;
    summing *sums = context;
    wb_sha256_add(&sums->sha, piece.data, piece.size);
    sums->crc32 = wb_crc32(sums->crc32, piece.data, piece.size);
    return WB_OK;
}

wb_status wb_frame_sum(const wb_file *file, const wb_frame *frame, const wb_run *run, wb_sums *out,
                       wb_error *err) {
    summing sums = {0};
    wb_sha256_start(&sums.sha);
    wb_sha256_add(&sums.sha, frame->name.data, frame->name.size);
    wb_sha256_add(&sums.sha, frame->target.data, frame->target.size);
    uint64_t start = wb_frame_payload(frame);
    WB_TRY(wb_hk_pass_over(file, start, start + frame->size, sum_piece, &sums, run, err));
    wb_sha256_finish(&sums.sha, out->link);
    digest_frame(frame, out->link, out->digest);
    out->crc32 = sums.crc32;
    return WB_OK;
}

wb_status wb_frame_match_crc(const wb_file *file, const wb_frame *frame, uint32_t actual,
                             wb_error *err) {
    if (frame->crc32 == 0 || frame->crc32 == actual)
        return WB_OK;
    wb_error_set(
        err, WB_ERR_CHECKSUM,
        "its payload is damaged: the CRC-32 is %08x, not %08x; repair takes the record out", actual,
        frame->crc32);
    return wb_frame_blame(file, frame, err);
}

/* ---- The tail ------------------------------------------------------------------------------- */

static bool is_whole(const wb_frame *frame, uint64_t file_size) {
    return frame->kind != WB_UNCOMMITTED && frame->kind <= WB_LAST_RECORD_KIND &&
           wb_fits(wb_frame_payload(frame), frame->size, file_size);
}

/* Strict enough that weights and row numbers do not pass for a header. */
static bool looks_committed(const wb_frame *frame, uint64_t file_size) {
    return is_whole(frame, file_size) && frame->flags < 4 && frame->reserved == 0 &&
           (frame->crc32 ? frame->size != 0
                         : frame->timestamp != 0 && wb_frame_end(frame) >= file_size);
}

typedef struct search {
    const wb_file *file;
    uint64_t offset, file_size;
    bool found;
} search;

static wb_status search_piece(void *context, wb_str piece, wb_error *err) {
    search *self = context;
    for (size_t at = 0; at < piece.size && !self->found; at += 8) {
        uint64_t offset = self->offset + at;
        const char *header = piece.data + at;
        if (*header < 1 || *header > WB_LAST_RECORD_KIND ||
            !wb_fits(offset, WB_FRAME_SIZE, self->file_size))
            continue;
        char straddling[WB_FRAME_SIZE];
        if (piece.size - at < WB_FRAME_SIZE) {
            WB_TRY(wb_file_read(self->file, offset, straddling, WB_FRAME_SIZE, err));
            header = straddling;
        }
        wb_frame frame = decode(header, offset);
        self->found = looks_committed(&frame, self->file_size);
    }
    self->offset += piece.size;
    return WB_OK;
}

static wb_status crc_piece(void *crc, wb_str piece, wb_error *err) {
    (void)err;
    *(uint32_t *)crc = wb_crc32(*(uint32_t *)crc, piece.data, piece.size);
    return WB_OK;
}

/* Whether a record that seems to run past the end of the file is all there, and only one of its
 * lengths is wrong: then some way of padding it gives a payload with its CRC. */
static wb_status has_wrong_length(const wb_file *file, const wb_frame *frame, uint64_t file_size,
                                  const wb_run *run, bool *out, wb_error *err) {
    uint64_t start = wb_frame_payload(frame), summed = start;
    uint32_t from_start = 0;
    for (uint64_t end = file_size - 7; end <= file_size && frame->crc32 && !*out; end++) {
        uint32_t of_size = 0;
        WB_TRY(wb_hk_pass_over(file, summed, end, crc_piece, &from_start, run, err));
        summed = wb_max(summed, end);
        if (wb_fits(frame->offset + WB_FRAME_SIZE, frame->size, end))
            WB_TRY(wb_hk_pass_over(file, end - frame->size, end, crc_piece, &of_size, run, err));
        *out = from_start == frame->crc32 || of_size == frame->crc32;
    }
    return WB_OK;
}

/* A crash leaves one record that is uncommitted, or from HK's own tools one that is cut short.
 * Damage to a header looks the same at first sight, but has whole records behind it. */
static wb_status judge_tail(const wb_file *file, const wb_frame *frame, const wb_run *run,
                            wb_appendix *out, wb_error *err) {
    uint64_t file_size = out->state.file_size;
    search later = {file, wb_round_up(frame->offset + 1, 8), file_size, false};
    bool unknown = frame->kind > WB_LAST_RECORD_KIND;
    if (unknown)
        later.found = wb_fits(wb_frame_payload(frame), frame->size, file_size);
    else if (frame->kind != WB_UNCOMMITTED)
        WB_TRY(has_wrong_length(file, frame, file_size, run, &later.found, err));
    if (!later.found)
        WB_TRY(wb_hk_pass_over(file, later.offset, file_size, search_piece, &later, run, err));
    out->tail = later.found ? WB_TAIL_HIDING : unknown ? WB_TAIL_STRAY : WB_TAIL_UNFINISHED;
    return WB_OK;
}

wb_status wb_appendix_match_end(const wb_appendix *appendix, const wb_file *file, wb_error *err) {
    static const char *const verdicts[] = {
        [WB_TAIL_UNFINISHED] = "are a torn tail: one unfinished record, which is ignored, and "
                               "which the next append or repair clears",
        [WB_TAIL_STRAY] = "are no record: run repair, which saves what it cuts",
        [WB_TAIL_HIDING] = "start with a damaged record header, so later generations are out of "
                           "reach: run repair, which saves what it cuts",
    };
    if (appendix->tail == WB_TAIL_NONE)
        return WB_OK;
    return wb_fail(err, WB_ERR_LINEAGE, "%s: the %" PRIu64 " bytes from offset %" PRIu64 " %s",
                   file->path, appendix->state.file_size - appendix->end, appendix->end,
                   verdicts[appendix->tail]);
}

/* ---- Scanning ------------------------------------------------------------------------------- */

/* `seen` is what the read of the header brought with it, which usually covers both texts. */
static wb_status add_frame(const wb_file *file, wb_frame frame, wb_str seen, wb_appendix *out,
                           wb_error *err) {
    size_t size = frame.name.size + frame.target.size;
    char *texts = wb_arena_alloc(&out->names, size + 1, 1);
    if (!texts)
        return wb_fail_memory(err);
    if (size <= seen.size)
        memcpy(texts, seen.data, size);
    else
        WB_TRY(wb_file_read(file, frame.offset + WB_FRAME_SIZE, texts, size, err));
    frame.name.data = texts;
    frame.target.data = texts + frame.name.size;
    wb_buffer_put(&out->list, &frame, sizeof frame);
    WB_TRY(wb_buffer_check(&out->list, err));
    out->frames = (wb_frame *)out->list.data;
    out->count++;
    out->end = wb_frame_end(&frame);
    return WB_OK;
}

wb_status wb_appendix_scan(const wb_file *file, const wb_run *run, wb_appendix *out,
                           wb_error *err) {
    WB_TRY(wb_hk_read_state(file, &out->state, err));
    uint64_t file_size = out->state.file_size;
    out->end = out->state.appendix_offset ? out->state.appendix_offset : wb_round_up(file_size, 8);
    while (wb_fits(out->end, WB_FRAME_SIZE, file_size)) {
        char bytes[WB_FRAME_SIZE + 112];
        size_t size = wb_min(sizeof bytes, file_size - out->end);
        WB_TRY(wb_file_read(file, out->end, bytes, size, err));
        wb_frame frame = decode(bytes, out->end);
        if (!is_whole(&frame, file_size))
            return out->ignores_tail ? WB_OK : judge_tail(file, &frame, run, out, err);
        wb_str rest = {bytes + WB_FRAME_SIZE, size - WB_FRAME_SIZE};
        WB_TRY(add_frame(file, frame, rest, out, err));
    }
    out->tail = out->end < file_size && !out->ignores_tail ? WB_TAIL_UNFINISHED : WB_TAIL_NONE;
    return WB_OK;
}

void wb_appendix_free(wb_appendix *appendix) {
    wb_buffer_free(&appendix->list);
    wb_arena_free(&appendix->names);
}
