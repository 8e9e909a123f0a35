/* What opening an HK file leaves unchecked, short of the tensors' CRCs and the appendix. */
#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"
#include "formats/hk/hk.h"
#include "model/packed.h"
#include "os/lock.h"

/* ---- Damage --------------------------------------------------------------------------------- */

static wb_status absorb(const wb_model *part, wb_report *report, wb_status status, wb_error *err) {
    if (status == WB_OK)
        return WB_OK;
    wb_error_prefix(err, "%s", part->path);
    if (status == WB_ERR_UNSUPPORTED)
        status = err->status = WB_ERR_FORMAT;
    return wb_report_absorb(report, status, err);
}

/* Under a lock, so that an append cannot be taken for damage. */
static wb_status check_seal(const wb_model *part, const wb_run *run, wb_error *err) {
    const wb_hk_file *notes = part->native;
    wb_lock *lock;
    wb_hk_state state;
    if (!(notes->header.flags & WB_HK_SEALED))
        return WB_OK;
    WB_TRY(wb_lock_take(part->path, WB_LOCK_READ, run, &lock, err));
    wb_status status = wb_hk_read_state(lock->file, &state, err);
    if (status == WB_OK)
        status = wb_hk_check_seal(lock->file, &state, run, err);
    wb_lock_release(lock);
    return status;
}

/* Up to 1.1.1, HK's own quantizer wrote a layout of its own under q4_k's code, with the twelve
 * scale bytes all 1 or all 0. A real block's largest scale is 63, unless its factors are zero. */
static bool is_private_q4_k(const wb_tensor *tensor) {
    static const char ones[12] = {1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1}, zeros[12];
    wb_str bytes = wb_source_str(tensor->streams[WB_STREAM_DATA]);
    size_t step = tensor->form.encoding->block_bytes;
    bool has_factors = false;
    for (size_t at = 0; at + step <= bytes.size; at += step) {
        const char *block = bytes.data + at;
        if (memcmp(block + 4, ones, sizeof ones) != 0 &&
            memcmp(block + 4, zeros, sizeof zeros) != 0)
            return false;
        has_factors |= (wb_load_u32(block) & 0x7FFF7FFF) != 0;
    }
    return has_factors;
}

static wb_status check_contents(const wb_tensor *tensor, wb_error *err) {
    wb_encoding_id id = tensor->form.encoding->id;
    if (id == WB_Q4_K && is_private_q4_k(tensor)) {
        wb_error_set(
            err, WB_ERR_FORMAT,
            "it has the private q4_k layout of HK 1.1.1 and earlier, so it decodes to wrong "
            "values: quantize the original again");
        return wb_tensor_blame(tensor, err);
    }
    bool packed =
        tensor->form.encoding->kind == WB_KIND_PACKED && tensor->form.layout == WB_ROW_MAJOR;
    return packed ? wb_tensor_require_values(tensor, err) : WB_OK; /* it may lack its scales */
}

/* ---- Departures from the specification ------------------------------------------------------ */

#define DEPART(format, ...) \
    wb_report_add(report, WB_NOTE_PROBLEM, "%s: " format, part->path, __VA_ARGS__)

static bool all_zero(const uint8_t *bytes, size_t size) {
    return size == 0 || (bytes[0] == 0 && memcmp(bytes, bytes + 1, size - 1) == 0);
}

static void list_header_departures(const wb_model *part, wb_report *report) {
    const wb_hk_file *file = part->native;
    const wb_hk_header *header = &file->header;
    uint64_t mask, implied = wb_hk_implied_flags(header, &mask);
    size_t seal_size = header->flags & WB_HK_SEALED ? WB_SHA256_SIZE : 0;
    if (header->version_major != 1 || header->version_minor != 0)
        DEPART("the version is %" PRIu64 ".%" PRIu64 ", not 1.0", header->version_major,
               header->version_minor);
    if ((header->flags & mask) != implied)
        DEPART("the flags are 0x%" PRIX64 ", but the other fields call for 0x%" PRIX64,
               header->flags, (header->flags & ~mask) | implied);
    if (header->flags >= 2 * (uint64_t)WB_HK_SEALED)
        DEPART("the flags, 0x%" PRIX64 ", have bits that HK 1.0 does not define", header->flags);
    if (header->alignment == 0)
        DEPART("%s is 0", "alignment");
    if (header->split_count == 0 || header->split_index >= header->split_count)
        DEPART("split_index is %" PRIu64 " and split_count %" PRIu64, header->split_index,
               header->split_count);
    if (!seal_size && header->checksum)
        DEPART("%s is not 0, although the file is not sealed", "checksum");
    if (!all_zero(header->reserved + seal_size, sizeof header->reserved - seal_size))
        DEPART("the %s bytes of the header are not 0", "reserved");
    if (header->tensor_data_offset % file->alignment ||
        header->tensor_data_offset > part->file->size)
        DEPART("tensor_data_offset, %" PRIu64 ", is not an aligned offset in the file",
               header->tensor_data_offset);
    if (header->appendix_offset % 8 || header->appendix_offset == part->status.size)
        DEPART("appendix_offset, %" PRIu64 ", is not a multiple of 8 with a record after it",
               header->appendix_offset);
}

static wb_status list_metadata_departures(const wb_model *part, wb_report *report, wb_error *err) {
    for (size_t i = 0; i < wb_model_entry_count(part, WB_METADATA); i++) {
        wb_str key;
        const wb_value *value = wb_model_entry(part, WB_METADATA, i, &key);
        if (!wb_utf8_valid(key))
            DEPART("metadata key '%.*s' is not UTF-8", WB_SHOW(key));
        if (value->type == WB_TYPE_STRING && !wb_utf8_valid(value->data))
            DEPART("the value of '%.*s' is not UTF-8", WB_SHOW(key));
        if (value->type == WB_TYPE_BOOL && value->bits > 1)
            DEPART("the value of '%.*s' is a bool, but neither 0 nor 1", WB_SHOW(key));
        if (value->type != WB_TYPE_JSON)
            continue;
        wb_arena arena = {0};
        const wb_json *tree;
        wb_status status = wb_json_parse(value->data, &arena, &tree, err);
        wb_arena_free(&arena);
        if (status == WB_ERR_MEMORY)
            return status;
        if (status != WB_OK)
            DEPART("the value of '%.*s' is not JSON: %s", WB_SHOW(key), err->message);
    }
    return WB_OK;
}

static const char *stream_departure(const wb_hk_file *file, const wb_hk_entry *entry) {
    for (size_t stream = 0; stream < WB_STREAM_COUNT; stream++) {
        wb_hk_range range = entry->streams[stream];
        if (range.size && range.offset % file->alignment)
            return "has a payload that is not aligned";
        if (range.size && range.offset < file->header.tensor_data_offset)
            return "has a payload before tensor_data_offset";
        if (!range.size && range.offset &&
            (stream != WB_STREAM_DATA || entry->storage == WB_ENCODING(WB_NULL_REF)->hk))
            return "has an offset for bytes that it does not have";
    }
    return NULL;
}

static const char *entry_departure(const wb_hk_file *file, const wb_hk_entry *entry,
                                   const wb_tensor *tensor) {
    const wb_encoding *encoding = tensor->form.encoding;
    bool has_scales = wb_tensor_stream_size(tensor, WB_STREAM_SCALES) != 0;
    if (entry->name.size > WB_HK_MAX_NAME)
        return "has a name of over 128 bytes";
    if (entry->storage == WB_HK_SHARED_REF)
        return entry->streams[WB_STREAM_DATA].size ? NULL
                                                   : "is a shared_ref without its target's offsets";
    if (encoding->id == WB_DELTA_REF || encoding->id == WB_EXTERNAL_REF ||
        entry->layout > WB_TILE_64X64)
        return "has a code that HK 1.0 does not define";
    if (encoding->id == WB_F32 && entry->storage != encoding->hk)
        return "holds f32 under another storage type";
    if (encoding->block_elements && entry->layout != WB_BLOCK_SPARSE_2_4 &&
        entry->sparsity != WB_HK_DENSE && entry->sparsity != WB_HK_PRUNED)
        return "is labelled sparse, but its data is dense";
    if (encoding->kind == WB_KIND_PACKED && has_scales && wb_packed_missing_scales(tensor))
        return "has fewer scales than blocks, and the rest count as 1";
    return stream_departure(file, entry);
}

static wb_status list_departures(const wb_model *part, wb_report *report, wb_error *err) {
    const wb_hk_file *file = part->native;
    list_header_departures(part, report);
    for (size_t i = 0; i < file->header.tensor_count; i++) {
        const char *departure = entry_departure(file, &file->entries[i], wb_model_tensor(part, i));
        if (departure)
            DEPART("tensor '%.*s' %s", WB_SHOW(file->entries[i].name), departure);
    }
    return list_metadata_departures(part, report, err);
}

wb_status wb_hk_verify(const wb_model *part, const wb_model *source,
                       const wb_verify_options *options, wb_report *report, wb_error *err) {
    (void)source;
    const wb_hk_file *file = part->native;
    WB_TRY(absorb(part, report, wb_hk_check_journal(part->path, err), err));
    WB_TRY(absorb(part, report, check_seal(part, &options->run, err), err));
    WB_TRY(absorb(part, report, wb_hk_check_own_keys(part, err), err));
    WB_TRY(absorb(part, report, wb_hk_check_byte_order(part, err), err));
    for (size_t i = 0; i < file->header.tensor_count; i++)
        WB_TRY(absorb(part, report, check_contents(wb_model_tensor(part, i), err), err));
    if (file->guessed_ties)
        wb_report_add(report, WB_NOTE_PROBLEM,
                      "%s: %zu shared_ref entries, the first of them '%.*s', do not say which of "
                      "several tensors of their shape they are tied to; the first was taken",
                      part->path, file->guessed_ties, WB_SHOW(file->first_guessed_tie));
    return options->strict ? list_departures(part, report, err) : WB_OK;
}
