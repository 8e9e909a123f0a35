#include "lineage/payload.h"

#include <errno.h>
#include <inttypes.h>

#include "base/text.h"
#include "formats/safetensors/safetensors.h"

#define MANIFEST_KEY "weightbox.lineage"
#define CHECKSUMS "checksums"
/* What follows the document's length in every version, and then in those that are known. */
#define OPENING "{\"__metadata__\":{\"" MANIFEST_KEY "\":\"{\\\"version\\\":"
#define AFTER_VERSION ",\\\"previous\\\":\\\""
#define BEFORE_ID "\\\",\\\"id\\\":\\\""

enum {
    BLOCK = 16 << 10,
    DIGITS = WB_DIGEST_HEX - 1,
    OPENING_AT = sizeof(uint64_t),
    VERSION_AT = OPENING_AT + sizeof OPENING - 1,
    PREVIOUS_AT = VERSION_AT + 1 + sizeof AFTER_VERSION - 1,
    ID_AT = PREVIOUS_AT + DIGITS + sizeof BEFORE_ID - 1,
    FIXED_PART = ID_AT + DIGITS,
};

/* How much of a payload comes before its table of checksums. */
static uint64_t covered_size(const wb_frame *frame) {
    return frame->size - sizeof(uint32_t) * wb_div_up(frame->size, BLOCK + sizeof(uint32_t));
}

/* Covers what no edit changes, so that damage to the newest record's header shows too. */
static uint32_t header_crc(wb_frame frame) {
    uint8_t header[WB_FRAME_SIZE];
    frame.flags &= (uint8_t)~WB_FRAME_ACTIVE;
    frame.size = frame.crc32 = 0;
    memset(frame.link, 0, sizeof frame.link);
    wb_frame_encode(&frame, header);
    uint32_t crc = wb_crc32c(0, header, sizeof header);
    crc = wb_crc32c(crc, frame.name.data, frame.name.size);
    return wb_crc32c(crc, frame.target.data, frame.target.size);
}

/* ---- Reading -------------------------------------------------------------------------------- */

typedef struct holder {
    wb_source source;
    wb_file_status status;
} holder;

static void close_held(wb_source *source) {
    wb_file_close((wb_file *)source->file);
}

wb_status wb_holder_new(wb_file *file, wb_source **out, wb_error *err) {
    static const wb_source_ops ops = {.destroy = close_held};
    holder *held = wb_source_new(sizeof *held, &ops, 0);
    if (!held) {
        wb_file_close(file);
        return wb_fail_memory(err);
    }
    held->source.file = file;
    wb_status status = wb_file_stat(file, &held->status, err);
    if (status)
        wb_source_release(&held->source);
    else
        *out = &held->source;
    return status;
}

/* A payload's bytes. Its parent is the holder. */
typedef struct record_source {
    wb_source source;
    wb_frame frame;
    char id[DIGITS];
    char texts[];
} record_source;

static wb_status fail_gone(const record_source *self, wb_error *err) {
    wb_error_set(err, WB_ERR_LINEAGE,
                 "the record is gone: it was discarded or dropped after this checkout was made");
    return wb_frame_blame(self->source.parent->file, &self->frame, err);
}

/* A discard may have cut the record off, and an append put another of the same size there. */
static wb_status check_in_place(const record_source *self, wb_error *err) {
    bool in_place;
    WB_TRY(wb_frame_is_in_place(self->source.parent->file, &self->frame, &in_place, err));
    return in_place ? WB_OK : fail_gone(self, err);
}

static wb_status find_in(const record_source *self, const wb_file *file, wb_appendix *appendix,
                         const wb_run *run, wb_error *err) {
    /* A scan that a discard cuts short has still seen every record that is left. */
    if (wb_appendix_scan(file, run, appendix, err) && err->status != WB_ERR_FORMAT)
        return err->status;
    for (size_t i = 0; i < appendix->count; i++) {
        const wb_frame *frame = &appendix->frames[i];
        char id[DIGITS];
        if (frame->generation != self->frame.generation || frame->size < FIXED_PART)
            continue;
        WB_TRY(wb_file_read(file, wb_frame_payload(frame) + ID_AT, id, sizeof id, err));
        if (memcmp(id, self->id, sizeof id) == 0)
            return WB_OK;
    }
    return WB_ERR_FORMAT;
}

/* A file that was replaced goes on serving the records that its successor kept. This takes no
 * lock, since the reader may be an edit that holds it. */
static wb_status check_in_successor(const record_source *self, const wb_run *run, wb_error *err) {
    wb_file *file;
    wb_appendix appendix = {0};
    WB_TRY(wb_file_open(self->source.parent->file->path, WB_READ, &file, err));
    wb_status status = find_in(self, file, &appendix, run, err);
    wb_appendix_free(&appendix);
    wb_file_close(file);
    return status == WB_ERR_FORMAT ? fail_gone(self, err) : status;
}

static wb_status prepare_record(wb_source *source, const wb_pass *pass, wb_error *err) {
    const record_source *self = (const record_source *)source;
    const holder *held = (const holder *)source->parent;
    wb_file_status now = held->status;
    if (wb_file_is_remote(held->source.file))
        return WB_OK;
    WB_TRY(check_in_place(self, err));
    if (wb_path_stat(held->source.file->path, &now, err) && err->os_errno != ENOENT)
        return err->status;
    return wb_same_file(&now, &held->status) ? WB_OK : check_in_successor(self, pass->run, err);
}

static wb_status read_blocks(const record_source *self, uint64_t offset, size_t size, char *out,
                             wb_error *err) {
    const wb_file *file = self->source.parent->file;
    uint64_t start = wb_frame_payload(&self->frame), covered = covered_size(&self->frame);
    uint64_t end = wb_min(offset + size, covered);
    uint32_t stored[128];
    WB_TRY(wb_file_read(file, start + offset, out, size, err));
    for (uint64_t at = offset; at < end; at += BLOCK) {
        size_t slot = (at - offset) / BLOCK % WB_COUNT(stored);
        if (slot == 0) {
            size_t count = wb_min(WB_COUNT(stored), wb_div_up(end - at, BLOCK));
            WB_TRY(wb_file_read(file, start + covered + at / BLOCK * sizeof *stored, stored,
                                count * sizeof *stored, err));
        }
        if (wb_crc32c(0, out + (at - offset), wb_min(BLOCK, end - at)) != stored[slot]) {
            wb_error_set(err, WB_ERR_CHECKSUM,
                         "its payload is damaged in the block at offset %" PRIu64
                         ": repair takes the record out",
                         start + at);
            return wb_frame_blame(file, &self->frame, err);
        }
    }
    return WB_OK;
}

static wb_status read_record(const wb_source *source, uint64_t offset, size_t size, void *out,
                             wb_error *err) {
    const record_source *self = (const record_source *)source;
    wb_status status = read_blocks(self, offset, size, out, err);
    WB_TRY(check_in_place(self, err));
    return status;
}

static wb_source *record_source_new(const wb_source *held, const wb_frame *frame, const char *id) {
    static const wb_source_ops ops = {.prepare = prepare_record, .read = read_record};
    size_t name_size = frame->name.size;
    record_source *self =
        wb_source_new(sizeof *self + name_size + frame->target.size, &ops, frame->size);
    if (!self)
        return NULL;
    self->source.unit = BLOCK;
    self->source.parent = wb_source_retain(held);
    self->frame = *frame;
    self->frame.name.data = memcpy(self->texts, frame->name.data, name_size);
    self->frame.target.data =
        memcpy(self->texts + name_size, frame->target.data, frame->target.size);
    memcpy(self->id, id, DIGITS);
    return &self->source;
}

bool wb_payload_recognise(wb_str bytes) {
    return bytes.size >= FIXED_PART && wb_str_starts_with(wb_str_after(bytes, OPENING_AT), OPENING);
}

static wb_status read_manifest(const wb_source *bytes, const wb_frame *frame, wb_payload *out,
                               wb_error *err) {
    WB_TRY(wb_model_new(NULL, &out->document, err));
    WB_TRY(wb_safetensors_read(out->document, bytes, err));
    WB_TRY(wb_manifest_parse(out->document, wb_model_text(out->document, MANIFEST_KEY),
                             &out->manifest, err));
    if (out->manifest.header_crc != header_crc(*frame))
        return wb_fail(err, WB_ERR_CHECKSUM,
                       "its header, name or target is damaged: repair takes the record out");
    return WB_OK;
}

static bool has_known_version(const char *start) {
    int version = start[VERSION_AT] - '0';
    return version >= WB_VERSION_PLAIN && version <= WB_NEWEST_VERSION &&
           wb_str_starts_with(wb_cstr(start + VERSION_AT + 1), AFTER_VERSION);
}

static wb_status open_recognised(const wb_source *held, const wb_frame *frame, const char *start,
                                 wb_payload *out, wb_error *err) {
    if (!has_known_version(start))
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "its payload has version %.*s, and the newest known is %d: upgrade "
                       "weightbox",
                       (int)strspn(start + VERSION_AT, "0123456789"), start + VERSION_AT,
                       WB_NEWEST_VERSION);
    wb_source *bytes = record_source_new(held, frame, start + ID_AT);
    wb_status status = bytes ? read_manifest(bytes, frame, out, err) : wb_fail_memory(err);
    wb_source_release(bytes);
    return status;
}

wb_status wb_payload_open(const wb_source *held, const wb_frame *frame, wb_payload *out,
                          wb_error *err) {
    char start[FIXED_PART + 1] = {0};
    *out = (wb_payload){0};
    if (frame->size < FIXED_PART)
        return WB_OK;
    WB_TRY(wb_file_read(held->file, wb_frame_payload(frame), start, FIXED_PART, err));
    if (!wb_payload_recognise((wb_str){start, FIXED_PART}) ||
        !open_recognised(held, frame, start, out, err))
        return WB_OK;
    wb_payload_close(out);
    return wb_frame_blame(held->file, frame, err);
}

void wb_payload_close(wb_payload *payload) {
    wb_model_release(payload->document);
    *payload = (wb_payload){0};
}

/* ---- Writing -------------------------------------------------------------------------------- */

typedef struct checksums {
    wb_buffer table;
    uint32_t crc32;
} checksums;

static wb_status sum_blocks(void *context, wb_str piece, wb_error *err) {
    checksums *sums = context;
    sums->crc32 = wb_crc32(sums->crc32, piece.data, piece.size);
    for (size_t at = 0; at < piece.size; at += BLOCK)
        wb_buffer_put_uint(&sums->table,
                           wb_crc32c(0, piece.data + at, wb_min(BLOCK, piece.size - at)),
                           sizeof(uint32_t));
    return wb_buffer_check(&sums->table, err);
}

/* Sums what the file holds, so the record is sound even if the caller's arrays are changing. */
static wb_status write_checksums(const wb_file *file, wb_frame *frame, const wb_run *run,
                                 wb_error *err) {
    _Static_assert(WB_HK_PASS_STEP % BLOCK == 0, "no block may span two pieces");
    checksums sums = {0};
    uint64_t start = wb_frame_payload(frame), table_at = start + covered_size(frame);
    wb_status status = wb_hk_pass_over(file, start, table_at, sum_blocks, &sums, run, err);
    if (!status)
        status = wb_file_write(file, table_at, sums.table.data, sums.table.size, err);
    frame->crc32 = wb_crc32(sums.crc32, sums.table.data, sums.table.size);
    wb_buffer_free(&sums.table);
    return status;
}

wb_status wb_payload_relink(const wb_file *file, wb_frame *frame,
                            const uint8_t previous[WB_SHA256_SIZE], const wb_run *run,
                            wb_error *err) {
    char digits[WB_DIGEST_HEX];
    wb_hex(previous, WB_SHA256_SIZE, digits);
    WB_TRY(wb_file_write(file, wb_frame_payload(frame) + PREVIOUS_AT, digits, DIGITS, err));
    return write_checksums(file, frame, run, err);
}

typedef struct draft {
    wb_model *operands, *shared;
    wb_model *document; /* both of those, the manifest and the checksums */
    wb_buffer operations, manifest, head;
    wb_placement *placements;
} draft;

static void free_draft(draft *self) {
    wb_model_release(self->document);
    wb_model_release(self->operands);
    wb_model_release(self->shared);
    wb_buffer_free(&self->operations);
    wb_buffer_free(&self->manifest);
    wb_buffer_free(&self->head);
}

static wb_status start_document(draft *self, const wb_manifest *manifest, wb_error *err) {
    wb_manifest_put(&self->manifest, manifest);
    WB_TRY(wb_buffer_check(&self->manifest, err));
    WB_TRY(wb_model_new(NULL, &self->document, err));
    return wb_model_link(self->document, WB_METADATA, wb_cstr(MANIFEST_KEY),
                         wb_value_from_text(WB_TYPE_STRING, wb_buffer_str(&self->manifest)), err);
}

static wb_status add_operands(draft *self, const wb_model *from, wb_error *err) {
    const wb_tensor *operand;
    for (size_t i = 0; (operand = wb_model_tensor(from, i)); i++)
        if (!wb_str_is(operand->name, CHECKSUMS))
            WB_TRY(wb_model_add(self->document, operand->name, operand, err));
    return WB_OK;
}

/* The table comes last because it has the narrowest type and is added last. Its size is written in
 * the header that it covers, so the two grow until they agree. */
static wb_status lay_out(draft *self, uint64_t *size, wb_error *err) {
    size_t last = wb_model_count(self->document);
    wb_form form = {.encoding = WB_ENCODING(WB_UINT8), .ndim = 1};
    wb_tensor *table;
    WB_TRY(wb_tensor_of_source(wb_cstr(CHECKSUMS), &form, wb_source_of_memory((wb_memory){0}),
                               &table, err));
    WB_TRY(wb_model_adopt(self->document, table, err));
    self->placements = wb_arena_alloc(&self->document->arena, last + 1, sizeof *self->placements);
    if (!self->placements)
        return wb_fail_memory(err);
    for (;;) {
        self->head.size = 0;
        WB_TRY(wb_safetensors_lay_out(self->document, &self->head, self->placements, NULL, err));
        uint64_t covered = self->placements[last].offsets[WB_STREAM_DATA];
        uint64_t needed = wb_div_up(covered, BLOCK) * sizeof(uint32_t);
        *size = covered + needed;
        if (needed == table->size)
            return WB_OK;
        table->size = table->form.shape[0] = table->streams[WB_STREAM_DATA]->size = needed;
    }
}

/* Shared values count by their hashes alone, so an id does not depend on who holds them. */
static wb_status compute_id(const draft *self, wb_manifest *manifest, wb_error *err) {
    for (size_t i = 0; i < wb_model_count(self->operands); i++) {
        wb_tensor *operand = (wb_tensor *)wb_model_tensor(self->operands, i);
        operand->has_crc = true;
        operand->crc = self->placements[i].crc;
    }
    char fingerprint[WB_DIGEST_HEX];
    uint8_t digest[WB_SHA256_SIZE];
    wb_sha256 sha;
    WB_TRY(wb_model_fingerprint(self->operands, NULL, fingerprint, err));
    wb_sha256_start(&sha);
    wb_sha256_add(&sha, manifest->parent_id, DIGITS);
    wb_sha256_add(&sha, fingerprint, DIGITS);
    wb_sha256_add(&sha, self->operations.data, self->operations.size);
    wb_sha256_finish(&sha, digest);
    wb_hex(digest, sizeof digest, manifest->id);
    return WB_OK;
}

static wb_status write_operands(draft *self, const wb_file *file, wb_frame *frame,
                                const wb_run *run, wb_error *err) {
    size_t count = wb_model_count(self->document);
    WB_TRY(lay_out(self, &frame->size, err));
    for (size_t i = 0; i < count; i++)
        self->placements[i].offsets[WB_STREAM_DATA] += wb_frame_payload(frame);
    return wb_stream_tensors(self->placements, count, file, run, err);
}

static wb_status write_head(const draft *self, const wb_file *file, wb_frame *frame,
                            const wb_run *run, wb_error *err) {
    WB_TRY(wb_file_write(file, wb_frame_payload(frame), self->head.data, self->head.size, err));
    return write_checksums(file, frame, run, err);
}

static uint32_t version_for(const wb_step *steps, size_t count, bool shares) {
    for (size_t i = 0; i < count; i++)
        if (steps[i].differences)
            return WB_VERSION_DIFFERENCES;
    return shares ? WB_VERSION_SHARED : WB_VERSION_PLAIN;
}

static wb_status draft_steps(draft *self, const wb_frame *frame, wb_manifest *manifest,
                             const wb_step *steps, size_t count, wb_error *err) {
    WB_TRY(wb_model_new(NULL, &self->operands, err));
    WB_TRY(wb_model_new(NULL, &self->shared, err));
    WB_TRY(wb_steps_put(&self->operations, steps, count, self->operands, self->shared, err));
    bool shares = wb_model_count(self->shared) || manifest->loan_count;
    manifest->version = version_for(steps, count, shares);
    manifest->header_crc = header_crc(*frame);
    manifest->operations_text = wb_buffer_str(&self->operations);
    memset(manifest->id, '0', DIGITS);
    WB_TRY(start_document(self, manifest, err));
    WB_TRY(add_operands(self, self->operands, err));
    return add_operands(self, self->shared, err);
}

static wb_status write_new(draft *self, const wb_file *file, wb_frame *frame, wb_manifest *manifest,
                           const wb_run *run, wb_error *err) {
    WB_TRY(write_operands(self, file, frame, run, err));
    WB_TRY(compute_id(self, manifest, err));
    memcpy(self->head.data + ID_AT, manifest->id, DIGITS);
    return write_head(self, file, frame, run, err);
}

wb_status wb_payload_write(const wb_file *file, wb_frame *frame, wb_manifest *manifest,
                           const wb_step *steps, size_t count, const wb_run *run, wb_error *err) {
    draft self = {0};
    wb_status status = draft_steps(&self, frame, manifest, steps, count, err);
    if (!status)
        status = write_new(&self, file, frame, manifest, run, err);
    manifest->operations_text = (wb_str){0};
    free_draft(&self);
    return status;
}

static wb_status write_again(draft *self, const wb_file *file, wb_frame *frame,
                             const wb_payload *payload, const wb_run *run, wb_error *err) {
    WB_TRY(start_document(self, &payload->manifest, err));
    WB_TRY(add_operands(self, payload->document, err));
    WB_TRY(write_operands(self, file, frame, run, err));
    return write_head(self, file, frame, run, err);
}

wb_status wb_payload_rewrite(const wb_file *file, wb_frame *frame, const wb_payload *payload,
                             const wb_run *run, wb_error *err) {
    draft self = {0};
    wb_status status = write_again(&self, file, frame, payload, run, err);
    free_draft(&self);
    return status;
}
