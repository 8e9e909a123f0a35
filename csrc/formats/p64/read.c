/* Opening makes every check that the specification requires of a reader, in its order, but for the
 * blobs' checksums: those wait at the gate until a tensor is read. */
#include <math.h>

#include "base/text.h"
#include "formats/p64/p64.h"
#include "hash/hash.h"

typedef unsigned long long ull;

typedef struct section {
    const char *name;
    uint64_t offset, size;
} section;

static wb_status read_header(wb_p64_file *file, wb_error *err) {
    if (file->bytes.size < WB_P64_RECORD)
        return wb_fail_cut_short(WB_P64_RECORD, file->bytes.size, wb_cstr(""), err);
    const wb_p64_header *header = &file->header;
    file->header = wb_p64_load_header(file->bytes);
    if (header->version != WB_P64_VERSION && header->version != 3)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "P64 version %u cannot be read, only 3 and 4: convert the model again",
                       (unsigned)header->version);
    if (!(header->flags & WB_P64_LITTLE_ENDIAN))
        return wb_fail(err, WB_ERR_FORMAT,
                       "the little-endian flag, which P64 requires, is not set in the header");
    if (!wb_is_power_of_two(header->page_size) || header->page_size < WB_P64_MIN_PAGE)
        return wb_fail(err, WB_ERR_FORMAT, "the page size %u is not a power of two of at least %d",
                       (unsigned)header->page_size, WB_P64_MIN_PAGE);
    return WB_OK;
}

/* Nothing has yet checked that the sections are in order. */
static uint64_t sections_end(const wb_p64_header *header) {
    return wb_max(wb_p64_checksums_end(header), (uint64_t)header->hparams + WB_P64_RECORD);
}

/* Empty unless the name starts and ends within the strings. */
static wb_str name_within(wb_str strings, uint32_t offset) {
    const char *end =
        offset < strings.size ? memchr(strings.data + offset, 0, strings.size - offset) : NULL;
    return end ? (wb_str){strings.data + offset, (size_t)(end - strings.data) - offset}
               : (wb_str){NULL, 0};
}

/* As much of the string table as the file has. */
static wb_str strings_of(const wb_p64_file *file) {
    size_t end = wb_min(file->header.manifold, file->bytes.size);
    size_t start = wb_min(file->header.strings, end);
    return (wb_str){file->bytes.data + start, end - start};
}

static wb_p64_entry load_entry(const wb_p64_file *file, size_t index) {
    return wb_p64_load_entry(wb_p64_record(file->bytes, file->header.table, index));
}

/* The last blob gives the size to expect, if the cut spared its entry. */
static wb_status fail_cut(const wb_p64_file *file, wb_str first_cut, uint64_t needed,
                          wb_error *err) {
    const wb_p64_header *header = &file->header;
    if (header->count &&
        wb_fits(header->table, (uint64_t)header->count * WB_P64_RECORD, file->bytes.size)) {
        wb_p64_entry last = load_entry(file, header->count - 1);
        bool padded = !(header->flags & WB_P64_RAW_TRANSCODE);
        needed = wb_max(needed, wb_round_up(wb_p64_blob_end(&last), padded ? WB_P64_RECORD : 1));
        if (!first_cut.size)
            first_cut = name_within(strings_of(file), load_entry(file, 0).name_offset);
    }
    return wb_fail_cut_short(needed, file->size, first_cut.size ? first_cut : wb_cstr(""), err);
}

static wb_status read_hparams(wb_p64_file *file, wb_error *err) {
    const wb_p64_header *header = &file->header;
    if (!wb_fits(header->hparams, WB_P64_RECORD, file->bytes.size)) {
        if (header->hparams < header->checksums && header->checksums > file->bytes.size)
            return fail_cut(file, wb_cstr(""), wb_p64_checksums_end(header), err);
        return wb_fail(err, WB_ERR_FORMAT,
                       "the hyperparameter record at offset %u lies outside the file's %zu bytes",
                       (unsigned)header->hparams, file->bytes.size);
    }
    if (header->hparams < WB_P64_RECORD)
        return wb_fail(
            err, WB_ERR_FORMAT,
            "the header and the hyperparameter record (at offset %u) overlap or are out of order",
            (unsigned)header->hparams);
    memcpy(file->hparams.words, file->bytes.data + header->hparams,
           WB_P64_RECORD_FIELDS * sizeof(uint32_t));
    file->layers = file->hparams.words[WB_P64_N_LAYER];
    file->profile = wb_p64_profile_of(header, file->layers);
    if (file->layers > WB_P64_MAX_LAYERS)
        return wb_fail(err, WB_ERR_FORMAT, "the file claims %u layers, and the limit is %d",
                       (unsigned)file->layers, WB_P64_MAX_LAYERS);
    if (header->count > WB_MAX_TENSORS)
        return wb_fail(err, WB_ERR_FORMAT, "the file claims %u tensors, and the limit is %d",
                       (unsigned)header->count, WB_MAX_TENSORS);
    return WB_OK;
}

static wb_status fail_overlap(const section *a, const section *b, wb_error *err) {
    return wb_fail(err, WB_ERR_FORMAT,
                   "the %s (%llu bytes at offset %llu) and the %s (at offset %llu) overlap or are "
                   "out of order",
                   a->name, (ull)a->size, (ull)a->offset, b->name, (ull)b->offset);
}

/* It has no place in the order of sections, so any gap that the metadata checksum covers will do.
 */
static wb_status check_schedule_place(const wb_p64_file *file, const section *others, size_t count,
                                      wb_error *err) {
    section own = {"layer schedule", file->header.schedule, (uint64_t)file->layers * WB_P64_RECORD};
    if (!(file->header.flags & WB_P64_LAYER_SCHEDULE) || own.size == 0)
        return WB_OK;
    for (size_t i = 0; i < count; i++) {
        bool after = i + 1 < count && own.offset >= others[i].offset + others[i].size;
        if (!after && own.offset + own.size > others[i].offset)
            return fail_overlap(&own, &others[i], err);
    }
    return WB_OK;
}

static uint64_t distance(uint32_t from, uint32_t to) {
    return to > from ? to - from : 0;
}

/* Offsets and counts have 32 bits, so no extent overflows 64. */
static wb_status check_sections(const wb_p64_file *file, wb_error *err) {
    const wb_p64_header *header = &file->header;
    const section sections[] = {
        {"header", 0, WB_P64_RECORD},
        {"hyperparameter record", header->hparams, WB_P64_RECORD},
        {"tensor table", header->table, (uint64_t)header->count * WB_P64_RECORD},
        {"string table", header->strings, distance(header->strings, header->manifold)},
        {"manifold table", header->manifold, ((uint64_t)file->layers + 1) * WB_P64_RECORD},
        {"tokenizer section", header->tokenizer, distance(header->tokenizer, header->checksums)},
        {"checksum table", header->checksums, 0},
    };
    for (size_t i = 1; i < WB_COUNT(sections); i++)
        if (sections[i - 1].offset + sections[i - 1].size > sections[i].offset)
            return fail_overlap(&sections[i - 1], &sections[i], err);
    WB_TRY(check_schedule_place(file, sections, WB_COUNT(sections), err));
    if (wb_p64_checksums_end(header) > file->bytes.size)
        return fail_cut(file, wb_cstr(""), wb_p64_checksums_end(header), err);
    if (header->manifold % WB_P64_RECORD)
        return wb_fail(err, WB_ERR_FORMAT, "the manifold table at offset %u is not aligned to %d",
                       (unsigned)header->manifold, WB_P64_RECORD);
    return WB_OK;
}

static wb_status check_metadata_crc(const wb_p64_file *file, wb_error *err) {
    uint32_t actual = wb_crc32c(0, file->bytes.data, file->header.checksums);
    if (actual == wb_p64_checksum(file, 0))
        return WB_OK;
    return wb_fail(err, WB_ERR_CHECKSUM,
                   "the metadata (the first %u bytes) has CRC-32C %08x, but its checksum is %08x: "
                   "the file is damaged, so fetch or convert it again",
                   (unsigned)file->header.checksums, (unsigned)actual,
                   (unsigned)wb_p64_checksum(file, 0));
}

static wb_status read_entries(wb_p64_file *file, wb_arena *arena, wb_error *err) {
    size_t count = file->header.count;
    wb_str strings = strings_of(file);
    /* Names that share their bytes could otherwise add up to the square of the table's size. */
    uint64_t name_budget = strings.size + (uint64_t)count * 1024;
    file->entries = wb_arena_alloc(arena, count + 1, sizeof *file->entries);
    if (!file->entries)
        return wb_fail_memory(err);
    for (size_t i = 0; i < count; i++) {
        wb_p64_entry *entry = &file->entries[i];
        *entry = load_entry(file, i);
        entry->name = entry->stored_name = name_within(strings, entry->name_offset);
        if (!entry->name.data)
            return wb_fail(err, WB_ERR_FORMAT,
                           "the name of tensor %zu, at offset %u of the %zu-byte string table, %s",
                           i, (unsigned)entry->name_offset, strings.size,
                           entry->name_offset < strings.size ? "has no terminating NUL"
                                                             : "starts outside it");
        if (entry->name.size > name_budget)
            return wb_fail(err, WB_ERR_FORMAT, "the tensors' names overlap in the string table");
        name_budget -= entry->name.size;
    }
    if (file->profile != WB_P64_GGUF)
        return WB_OK;
    return wb_p64_recover_names(file->entries, count, file->layers, arena, err);
}

static wb_status check_entry(const wb_p64_file *file, size_t index, wb_error *err) {
    const wb_p64_entry *entry = &file->entries[index];
    uint32_t alignment = wb_p64_alignment(&file->header, file->entries, index);
    uint64_t floor = index ? wb_p64_blob_end(entry - 1) : wb_p64_checksums_end(&file->header);
    if (entry->rank < 1 || entry->rank > WB_P64_MAX_RANK)
        return wb_fail(err, WB_ERR_FORMAT, "its rank is %u, and P64 allows 1 to %d",
                       (unsigned)entry->rank, WB_P64_MAX_RANK);
    if (entry->manifold > file->layers)
        return wb_fail(err, WB_ERR_FORMAT, "its manifold index is %u, but the last record is %u",
                       (unsigned)entry->manifold, (unsigned)file->layers);
    if (entry->offset % alignment)
        return wb_fail(err, WB_ERR_FORMAT, "its blob at offset %u is not aligned to %u",
                       (unsigned)entry->offset, (unsigned)alignment);
    if (entry->offset < floor)
        return wb_fail(err, WB_ERR_FORMAT,
                       "its blob at offset %u overlaps or precedes the %s, which ends at %llu",
                       (unsigned)entry->offset, index ? "previous blob" : "checksum table",
                       (ull)floor);
    return WB_OK;
}

static wb_status check_entries(const wb_p64_file *file, wb_error *err) {
    for (size_t i = 0; i < file->header.count; i++) {
        const wb_p64_entry *entry = &file->entries[i];
        if (check_entry(file, i, err) != WB_OK) {
            wb_error_prefix(err, "tensor '%.*s'", WB_SHOW(entry->name));
            return WB_ERR_FORMAT;
        }
        if (wb_p64_blob_end(entry) > file->size)
            return fail_cut(file, entry->name, wb_p64_blob_end(entry), err);
    }
    return WB_OK;
}

static wb_status check_manifold(const wb_p64_file *file, wb_error *err) {
    for (size_t index = 0; index <= file->layers; index++) {
        wb_cursor point = wb_cursor_over(wb_p64_record(file->bytes, file->header.manifold, index));
        for (int axis = 0; axis < WB_P64_AXES; axis++)
            if (!isfinite(wb_cursor_f32(&point)))
                return wb_fail(err, WB_ERR_FORMAT, "value %d of manifold record %zu is not finite",
                               axis, index);
    }
    return WB_OK;
}

static wb_status read_tokenizer_section(wb_p64_file *file, wb_error *err) {
    const wb_p64_header *header = &file->header;
    wb_str bytes = {file->bytes.data + header->tokenizer, header->checksums - header->tokenizer};
    wb_str locator = wb_str_after(wb_p64_record(file->bytes, 0, 0), WB_P64_HEADER_RESERVED);
    WB_TRY(wb_p64_read_extension(locator, bytes, &file->hparams, &file->extension, err));
    if (file->extension.size)
        bytes.size = (size_t)(file->extension.data - bytes.data);
    return wb_p64_read_tokenizer(bytes, &file->tokenizer, err);
}

static wb_status fail_size(const wb_p64_entry *entry, wb_form form, wb_error *err) {
    uint64_t needed;
    form.encoding = wb_encoding_from_p64(entry->dtype);
    if (!wb_p64_blob_size(&form, &needed))
        return wb_fail(err, WB_ERR_FORMAT, "tensor '%.*s': the shape %s is impossibly large",
                       WB_SHOW(entry->name), wb_form_shape_text(&form).text);
    return wb_fail(err, WB_ERR_FORMAT,
                   "tensor '%.*s': %s of shape %s takes %llu bytes, but its blob has %u",
                   WB_SHOW(entry->name), form.encoding->name, wb_form_shape_text(&form).text,
                   (ull)needed, (unsigned)entry->size);
}

static wb_status add_tensors(wb_model *model, const wb_p64_file *file, const wb_source *blobs,
                             wb_error *err) {
    WB_TRY(wb_index_reserve(&model->names, file->header.count, err));
    for (size_t i = 0; i < file->header.count; i++) {
        const wb_p64_entry *entry = &file->entries[i];
        wb_form form;
        wb_tensor *tensor;
        if (!wb_p64_form_of(entry, file->profile, &form))
            return fail_size(entry, form, err);
        WB_TRY(wb_tensor_of_source(
            entry->name, &form, wb_source_slice(blobs, entry->offset, entry->size), &tensor, err));
        tensor->has_crc = true;
        tensor->crc = wb_p64_checksum(file, i + 1);
        tensor->has_source_offset = true;
        tensor->source_offset = entry->source_offset;
        WB_TRY(wb_model_adopt(model, tensor, err));
    }
    return WB_OK;
}

wb_status wb_p64_read(wb_model *model, const wb_open_options *options, wb_error *err) {
    wb_p64_file *file = wb_arena_alloc(&model->arena, 1, sizeof *file);
    if (!file)
        return wb_fail_memory(err);
    file->size = model->file->size;
    WB_TRY(wb_source_hold(model->file, 0, WB_P64_RECORD, &file->bytes, err));
    WB_TRY(read_header(file, err));
    WB_TRY(wb_source_hold(model->file, 0, sections_end(&file->header), &file->bytes, err));
    WB_TRY(read_hparams(file, err));
    WB_TRY(check_sections(file, err));
    WB_TRY(check_metadata_crc(file, err));
    WB_TRY(read_entries(file, &model->arena, err));
    WB_TRY(check_entries(file, err));
    WB_TRY(check_manifold(file, err));
    WB_TRY(read_tokenizer_section(file, err));
    WB_TRY(wb_p64_expose_hparams(model, &file->hparams, file->profile, err));
    WB_TRY(wb_p64_expose_tokenizer(model, &file->tokenizer, err));
    WB_TRY(wb_p64_describe(model, file, err));
    model->native = file;

    bool unchecked = options && options->verify == WB_VERIFY_NEVER;
    wb_source *blobs = unchecked ? wb_source_retain(model->file) : wb_p64_gate(model->file, file);
    wb_status status = blobs ? add_tensors(model, file, blobs, err) : wb_fail_memory(err);
    wb_source_release(blobs);
    return status;
}
