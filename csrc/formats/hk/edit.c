/* Changes to an HK file where it lies, and the seal.
 *
 * The seal is the SHA-256 of the whole file, taken with its flag set and its two fields zeroed. The
 * header's `checksum` holds its first eight bytes, and the reserved bytes begin with all of it. */
#include <stdlib.h>

#include "formats/hk/hk.h"
#include "os/parallel.h"
#include "os/path.h"

static wb_status name_file(const wb_file *file, wb_status status, wb_error *err) {
    if (status != WB_OK)
        wb_error_prefix(err, "%s", file->path);
    return status;
}

wb_status wb_hk_read_state(const wb_file *file, wb_hk_state *out, wb_error *err) {
    wb_file_status status;
    wb_hk_header header;
    WB_TRY(wb_file_stat(file, &status, err));
    wb_str head = {(const char *)out->header, wb_min(status.size, sizeof out->header)};
    WB_TRY(wb_file_read(file, 0, out->header, head.size, err));
    WB_TRY(name_file(file, wb_hk_header_read(head, &header, err), err));
    if (header.appendix_offset > status.size)
        return name_file(file, wb_hk_fail_lost_appendix(header.appendix_offset, status.size, err),
                         err);
    out->file_size = status.size;
    out->appendix_offset = header.appendix_offset;
    out->sealed = header.flags & WB_HK_SEALED;
    return WB_OK;
}

static wb_hk_history judge_header(wb_str head, uint64_t file_size) {
    wb_hk_header header = wb_hk_header_unpack(head.data);
    bool flagged = header.flags & WB_HK_HAS_APPENDIX;
    bool in_file = header.appendix_offset >= head.size && header.appendix_offset <= file_size;
    if (!wb_hk_recognises(head))
        return flagged && in_file && header.metadata_offset == head.size ? WB_HK_UNREADABLE
                                                                         : WB_HK_NOT_HK;
    wb_error unreadable;
    if (wb_hk_header_read(head, &header, &unreadable))
        return WB_HK_UNREADABLE;
    if (!header.appendix_offset || header.appendix_offset == file_size)
        return WB_HK_NO_HISTORY;
    return in_file ? WB_HK_HISTORY : WB_HK_UNREADABLE;
}

wb_status wb_hk_look_for_history(const wb_file *file, wb_hk_history *out, wb_error *err) {
    char head[WB_HK_HEADER_SIZE];
    wb_file_status status;
    *out = WB_HK_NOT_HK;
    WB_TRY(wb_file_stat(file, &status, err));
    if (status.size <= sizeof head)
        return WB_OK;
    WB_TRY(wb_file_read(file, 0, head, sizeof head, err));
    *out = judge_header((wb_str){head, sizeof head}, status.size);
    return WB_OK;
}

static wb_status store_header(const wb_file *file, const wb_hk_header *header, wb_hk_state *state,
                              wb_error *err) {
    uint8_t bytes[WB_HK_HEADER_SIZE];
    wb_hk_header_pack(header, bytes);
    WB_TRY(wb_file_write(file, 0, bytes, sizeof bytes, err));
    memcpy(state->header, bytes, sizeof bytes);
    state->appendix_offset = header->appendix_offset;
    state->sealed = header->flags & WB_HK_SEALED;
    return WB_OK;
}

wb_status wb_hk_set_appendix(const wb_file *file, wb_hk_state *state, uint64_t offset,
                             wb_error *err) {
    wb_hk_header header = wb_hk_header_unpack(state->header);
    header.appendix_offset = offset;
    header.flags =
        (header.flags & ~(uint64_t)WB_HK_HAS_APPENDIX) | (offset ? WB_HK_HAS_APPENDIX : 0);
    return store_header(file, &header, state, err);
}

wb_status wb_hk_pass_over(const wb_file *file, uint64_t from, uint64_t to, wb_hk_take *take,
                          void *context, const wb_run *run, wb_error *err) {
    char *bytes = malloc(WB_HK_PASS_STEP);
    wb_status status = bytes ? WB_OK : wb_fail_memory(err);
    for (uint64_t at = from; status == WB_OK && at < to; at += WB_HK_PASS_STEP) {
        size_t size = wb_min(WB_HK_PASS_STEP, to - at);
        status = wb_file_read(file, at, bytes, size, err);
        if (status == WB_OK)
            status = take(context, (wb_str){bytes, size}, err);
        if (status == WB_OK)
            status = wb_run_tick(run, at + size - from, to - from, err);
    }
    free(bytes);
    return status;
}

static void blank_seal(wb_hk_header *header) {
    header->checksum = 0;
    memset(header->reserved, 0, WB_SHA256_SIZE);
}

static wb_status add_to_hash(void *sha, wb_str bytes, wb_error *err) {
    (void)err;
    wb_sha256_add(sha, bytes.data, bytes.size);
    return WB_OK;
}

/* The header that the file would have if it were sealed now. */
static wb_status compute_seal(const wb_file *file, const wb_hk_state *state, const wb_run *run,
                              wb_hk_header *out, wb_error *err) {
    *out = wb_hk_header_unpack(state->header);
    out->flags |= WB_HK_SEALED;
    blank_seal(out);
    uint8_t bytes[WB_HK_HEADER_SIZE];
    wb_hk_header_pack(out, bytes);

    wb_sha256 sha;
    wb_sha256_start(&sha);
    wb_sha256_add(&sha, bytes, sizeof bytes);
    WB_TRY(wb_hk_pass_over(file, sizeof bytes, state->file_size, add_to_hash, &sha, run, err));
    wb_sha256_finish(&sha, out->reserved);
    out->checksum = wb_load_u64(out->reserved);
    return WB_OK;
}

wb_status wb_hk_check_seal(const wb_file *file, const wb_hk_state *state, const wb_run *run,
                           wb_error *err) {
    if (!state->sealed)
        return WB_OK;
    wb_hk_header expected;
    uint8_t bytes[WB_HK_HEADER_SIZE];
    WB_TRY(compute_seal(file, state, run, &expected, err));
    wb_hk_header_pack(&expected, bytes);
    if (memcmp(bytes, state->header, sizeof bytes) == 0)
        return WB_OK;
    return wb_fail_hint(
        err, WB_ERR_CHECKSUM, WB_HINT("verify", "false"),
        "%s: its seal does not match: it is damaged, or a tool from before HK 2.0 edited "
        "it. If you trust it, read it and write it again, with",
        file->path);
}

wb_status wb_hk_write_seal(const wb_file *file, const wb_run *run, wb_error *err) {
    wb_hk_state state;
    wb_hk_header sealed;
    WB_TRY(wb_hk_read_state(file, &state, err));
    WB_TRY(compute_seal(file, &state, run, &sealed, err));
    return store_header(file, &sealed, &state, err);
}

wb_status wb_hk_clear_seal(const wb_file *file, wb_hk_state *state, wb_report *report,
                           wb_error *err) {
    if (!state->sealed)
        return WB_OK;
    wb_hk_header header = wb_hk_header_unpack(state->header);
    header.flags &= ~(uint64_t)WB_HK_SEALED;
    blank_seal(&header);
    WB_TRY(store_header(file, &header, state, err));
    wb_report_add(report, WB_NOTE_INFO,
                  "%s was sealed, and the edit cleared the seal: `weightbox seal` seals it again",
                  file->path);
    return wb_file_sync(file, err);
}

wb_status wb_hk_check_journal(const char *path, wb_error *err) {
    wb_arena arena = {0};
    const char *journal = wb_arena_printf(&arena, "%s.hkmeta-journal", path);
    wb_status status = journal ? WB_OK : wb_fail_memory(err);
    if (journal && wb_path_exists(journal))
        status = wb_fail(err, WB_ERR_FORMAT,
                         "%s: an edit by HK's own tools is unfinished, and replaying its journal "
                         "(%s) would undo any change made now: run `hk repair` on the file",
                         path, wb_path_name(journal));
    wb_arena_free(&arena);
    return status;
}

wb_status wb_hk_check_editable(const wb_file *file, const wb_hk_state *state, const wb_run *run,
                               wb_error *err) {
    WB_TRY(wb_hk_check_journal(file->path, err));
    return wb_hk_check_seal(file, state, run, err);
}

wb_status wb_hk_seal(const wb_file *file, const wb_run *run, wb_error *err) {
    wb_hk_state state;
    WB_TRY(wb_hk_read_state(file, &state, err));
    WB_TRY(wb_hk_check_editable(file, &state, run, err));
    if (state.sealed)
        return WB_OK;
    WB_TRY(wb_hk_write_seal(file, run, err));
    return wb_file_sync(file, err);
}
