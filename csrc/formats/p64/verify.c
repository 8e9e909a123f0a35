/* The checks beyond those of opening: the schedule, and on request the letter of the
 * specification. */
#include <stdlib.h>

#include "base/text.h"
#include "formats/p64/p64.h"

typedef unsigned long long ull;

#define DEPARTURE(report, ...) \
    wb_report_add(report, WB_NOTE_PROBLEM, "departs from the specification: " __VA_ARGS__)

enum { SCHEDULE_RESERVED = 16 };

static wb_str between(const wb_p64_file *file, uint64_t start, uint64_t end) {
    return (wb_str){file->bytes.data + start, end - start};
}

/* Whether each of `count` records is zero from byte `from` on. */
static bool reserved_is_zero(const wb_p64_file *file, uint32_t table, size_t count, size_t from) {
    for (size_t i = 0; i < count; i++)
        if (!wb_p64_all_zero(wb_str_after(wb_p64_record(file->bytes, table, i), from)))
            return false;
    return true;
}

static bool same_row(const wb_p64_schedule_row *a, const wb_p64_schedule_row *b) {
    return a->layer == b->layer && a->count == b->count && a->roles == b->roles &&
           (a->count == 0 ? a->begin == a->end : a->begin == b->begin && a->end == b->end);
}

/* A runtime uploads what a row says, so a wrong one is more than a matter of form. */
static wb_status check_schedule(const wb_p64_file *file, wb_report *report, wb_error *err) {
    wb_str stored = wb_p64_schedule_bytes(file);
    if (!stored.size)
        return WB_OK;
    wb_p64_schedule_row *rows = wb_p64_schedule(file->entries, file->header.count, file->layers);
    if (!rows)
        return wb_fail_memory(err);
    for (uint32_t layer = 0; layer < file->layers; layer++) {
        wb_p64_schedule_row row = wb_p64_load_schedule_row(wb_p64_record(stored, 0, layer));
        if (!same_row(&row, &rows[layer])) {
            wb_report_add(report, WB_NOTE_PROBLEM,
                          "the layer schedule does not describe layer %u, whose %u blobs span "
                          "offsets %u to %u",
                          (unsigned)layer, (unsigned)rows[layer].count, (unsigned)rows[layer].begin,
                          (unsigned)rows[layer].end);
            break;
        }
    }
    free(rows);
    return WB_OK;
}

/* ---- The letter of the specification ---- */

static void strict_header(const wb_p64_file *file, wb_report *report) {
    const wb_p64_header *header = &file->header;
    if (header->version != WB_P64_VERSION)
        DEPARTURE(report, "the version is %u, not %d", (unsigned)header->version, WB_P64_VERSION);
    if (header->flags & ~WB_P64_KNOWN_FLAGS)
        DEPARTURE(report, "reserved flag bits 0x%04x are set",
                  (unsigned)(header->flags & ~WB_P64_KNOWN_FLAGS));
    if (header->schedule && !(header->flags & WB_P64_LAYER_SCHEDULE))
        DEPARTURE(report, "role_table_offset is %u although there is no layer schedule",
                  (unsigned)header->schedule);
    if (!reserved_is_zero(file, 0, 1, WB_P64_HEADER_RESERVED))
        DEPARTURE(report, "the header's reserved bytes %s",
                  file->extension.size ? "point at an extension record" : "are not zero");
}

static void strict_tables(const wb_p64_file *file, wb_report *report) {
    const wb_p64_header *header = &file->header;
    size_t rows = header->flags & WB_P64_LAYER_SCHEDULE ? file->layers : 0;
    if (!reserved_is_zero(file, header->hparams, 1, WB_P64_SPECIFIED_FIELDS * sizeof(uint32_t)))
        DEPARTURE(report, "the hyperparameter record's reserved bytes are not zero");
    if (!reserved_is_zero(file, header->manifold, file->layers + 1, WB_P64_AXES * sizeof(float)))
        DEPARTURE(report, "the manifold table's reserved bytes are not zero");
    if (!reserved_is_zero(file, header->schedule, rows, SCHEDULE_RESERVED))
        DEPARTURE(report, "the layer schedule's reserved bytes are not zero");
    /* One layer without tensors has a row of zeros by rights. */
    bool blank_is_right = rows == 1 && (header->count == 0 || file->entries[0].manifold != 0);
    if (rows && !wb_p64_schedule_bytes(file).size && !blank_is_right)
        DEPARTURE(report, "the layer schedule is all zeros");
    if (header->strings < header->manifold && file->bytes.data[header->strings] != 0)
        DEPARTURE(report, "the string table does not start with a zero byte");
}

static void strict_tokenizer(const wb_p64_file *file, wb_report *report) {
    const wb_p64_tokenizer *tokenizer = &file->tokenizer;
    if (!tokenizer->bytes.size) {
        if (file->profile != WB_P64_RAW)
            DEPARTURE(report, "there is no tokenizer, which only a raw transcode may leave out");
        return;
    }
    if (tokenizer->version != 1)
        DEPARTURE(report, "the tokenizer section has version %u, not 1",
                  (unsigned)tokenizer->version);
    if (tokenizer->flags || !wb_p64_all_zero(tokenizer->padding))
        DEPARTURE(report, "the tokenizer's flags or padding are not zero");
    if (!wb_p64_tokenizer_is_utf8(tokenizer))
        DEPARTURE(report, "the tokenizer holds text that is not UTF-8");
}

static void strict_hint(const wb_p64_file *file, unsigned flag, wb_encoding_id id,
                        wb_report *report) {
    bool present = false;
    for (size_t i = 0; i < file->header.count; i++)
        present |= file->entries[i].dtype == WB_ENCODING(id)->p64;
    if (present != ((file->header.flags & flag) != 0))
        DEPARTURE(report, "the %s flag is %s tensor has that encoding", WB_ENCODING(id)->name,
                  present ? "clear although a" : "set although no");
}

static void strict_order(const wb_p64_file *file, wb_report *report) {
    const wb_p64_entry *previous = NULL;
    for (size_t i = 0; i < file->header.count && file->header.flags & WB_P64_LAYER_MAJOR; i++) {
        const wb_p64_entry *entry = &file->entries[i];
        if (!wb_p64_role_is_specified(entry->role) && entry->role != WB_P64_NO_ROLE)
            continue;
        if (previous && wb_p64_compare_layer_major(previous, entry) > 0) {
            DEPARTURE(report, "the layer-major flag is set, but tensor '%.*s' follows '%.*s'",
                      WB_SHOW(entry->name), WB_SHOW(previous->name));
            return;
        }
        previous = entry;
    }
}

typedef enum fault {
    RESERVED_BYTES,
    UNUSED_DIMENSIONS,
    LOST_AXES,
    GLOBAL_IN_LAYER,
    NAME_ENCODING,
    HASH_CONVENTION,
    BAD_TRITS,
    FAULT_COUNT
} fault;

static const char *const fault_texts[FAULT_COUNT] = {
    [RESERVED_BYTES] = "the entry's reserved bytes are not zero",
    [UNUSED_DIMENSIONS] = "the unused dimensions are not zero",
    [LOST_AXES] = "the blob is larger than the shape needs",
    [GLOBAL_IN_LAYER] = "a global role has a layer's manifold index",
    [NAME_ENCODING] = "the name is not UTF-8",
    [HASH_CONVENTION] = "the name hash does not follow the profile's convention",
    [BAD_TRITS] = "a byte is not five base-3 digits",
};

static bool has_bad_trits(wb_str blob) {
    bool bad = false;
    for (size_t i = sizeof(float); i < blob.size; i++)
        bad |= (uint8_t)blob.data[i] >= 3 * 3 * 3 * 3 * 3;
    return bad;
}

/* A GGUF tensor may be stored under another name than it had, so there only a masked hash shows. */
static bool breaks_hash_convention(const wb_p64_file *file, const wb_p64_entry *entry) {
    uint64_t full = wb_p64_hash(entry->name);
    if (file->profile == WB_P64_GGUF)
        return entry->hash != full && wb_p64_is_hash_of(entry->hash, entry->name);
    return entry->hash != (full & WB_P64_RAW_HASH_MASK);
}

static void find_faults(const wb_model *model, size_t index, bool found[FAULT_COUNT]) {
    const wb_p64_file *file = model->native;
    const wb_p64_entry *entry = &file->entries[index];
    const wb_form *form = &wb_model_tensor(model, index)->form;
    wb_str record = wb_p64_record(file->bytes, file->header.table, index);
    found[RESERVED_BYTES] = !wb_p64_all_zero(wb_str_after(record, WB_P64_ENTRY_RESERVED));
    for (uint32_t axis = entry->rank; axis < WB_P64_MAX_RANK; axis++)
        found[UNUSED_DIMENSIONS] |= entry->dimensions[axis] != 0;
    found[LOST_AXES] = form->ndim > WB_P64_MAX_RANK;
    found[GLOBAL_IN_LAYER] = wb_p64_role_is_global(entry->role) && entry->manifold != file->layers;
    found[NAME_ENCODING] = !wb_utf8_valid(entry->stored_name);
    found[HASH_CONVENTION] = breaks_hash_convention(file, entry);
    found[BAD_TRITS] = form->encoding->id == WB_TERNARY &&
                       has_bad_trits(between(file, entry->offset, wb_p64_blob_end(entry)));
}

/* A writer makes the same mistake for every tensor, so each kind gets one line. */
static void strict_entries(const wb_model *model, wb_report *report) {
    const wb_p64_file *file = model->native;
    size_t counts[FAULT_COUNT] = {0};
    wb_str first[FAULT_COUNT] = {{0}};
    for (size_t i = 0; i < file->header.count; i++) {
        bool found[FAULT_COUNT] = {0};
        find_faults(model, i, found);
        for (fault kind = 0; kind < FAULT_COUNT; kind++)
            if (found[kind] && counts[kind]++ == 0)
                first[kind] = file->entries[i].name;
    }
    for (fault kind = 0; kind < FAULT_COUNT; kind++) {
        if (counts[kind] == 1)
            DEPARTURE(report, "%s in tensor '%.*s'", fault_texts[kind], WB_SHOW(first[kind]));
        else if (counts[kind] > 1)
            DEPARTURE(report, "%s in tensor '%.*s' and %zu more", fault_texts[kind],
                      WB_SHOW(first[kind]), counts[kind] - 1);
    }
}

/* Walks the file from one used range to the next, and remembers the first gap that is not zero. */
typedef struct gap_walk {
    const wb_p64_file *file;
    uint64_t end, dirty;
} gap_walk;

static void check_gap(gap_walk *walk, uint64_t start, uint64_t end) {
    if (!walk->dirty && start < end && !wb_p64_all_zero(between(walk->file, start, end)))
        walk->dirty = start;
}

static void pass_over(gap_walk *walk, uint64_t offset, uint64_t size) {
    const wb_p64_file *file = walk->file;
    uint64_t schedule = file->header.schedule;
    if (wb_p64_schedule_bytes(file).size && schedule >= walk->end && schedule < offset) {
        check_gap(walk, walk->end, schedule); /* the schedule may lie in any gap */
        walk->end = schedule + (uint64_t)file->layers * WB_P64_RECORD;
    }
    check_gap(walk, walk->end, offset);
    walk->end = offset + size;
}

static uint64_t names_size(const wb_p64_file *file) {
    uint64_t size = 0;
    for (size_t i = 0; i < file->header.count; i++)
        size = wb_max(size, file->entries[i].name_offset + file->entries[i].stored_name.size + 1);
    return size;
}

static void strict_padding(const wb_p64_file *file, wb_report *report) {
    const wb_p64_header *header = &file->header;
    gap_walk walk = {.file = file, .end = WB_P64_RECORD};
    pass_over(&walk, header->hparams, WB_P64_RECORD);
    pass_over(&walk, header->table, (uint64_t)header->count * WB_P64_RECORD);
    pass_over(&walk, header->strings, names_size(file));
    pass_over(&walk, header->manifold, ((uint64_t)file->layers + 1) * WB_P64_RECORD);
    pass_over(&walk, header->tokenizer, file->tokenizer.bytes.size);
    if (file->extension.size)
        pass_over(&walk, (uint64_t)(file->extension.data - file->bytes.data), file->extension.size);
    pass_over(&walk, header->checksums, wb_p64_checksums_end(header) - header->checksums);
    for (size_t i = 0; i < header->count; i++) {
        check_gap(&walk, walk.end, file->entries[i].offset);
        walk.end = wb_p64_blob_end(&file->entries[i]);
    }
    check_gap(&walk, walk.end, file->bytes.size);
    if (walk.dirty)
        DEPARTURE(report, "the padding that starts at offset %llu is not zero", (ull)walk.dirty);
    if (file->bytes.size != wb_round_up(walk.end, WB_P64_RECORD))
        DEPARTURE(report, "the file has %zu bytes, where padding its end to %d gives %llu",
                  file->bytes.size, WB_P64_RECORD, (ull)wb_round_up(walk.end, WB_P64_RECORD));
    if (file->bytes.size > UINT32_MAX)
        DEPARTURE(report, "the file is not smaller than 4 GiB");
}

static void check_strictly(const wb_model *model, wb_report *report) {
    const wb_p64_file *file = model->native;
    strict_header(file, report);
    strict_hint(file, WB_P64_TERNARY, WB_TERNARY, report);
    strict_hint(file, WB_P64_Q4K_SOA, WB_Q4_K_SOA, report);
    strict_tables(file, report);
    strict_entries(model, report);
    strict_order(file, report);
    strict_tokenizer(file, report);
    strict_padding(file, report);
}

wb_status wb_p64_verify(const wb_model *model, const wb_model *source,
                        const wb_verify_options *options, wb_report *report, wb_error *err) {
    WB_TRY(check_schedule(model->native, report, err));
    if (options && options->strict)
        check_strictly(model, report);
    return source ? wb_p64_check_parity(model, source, report, err) : WB_OK;
}
