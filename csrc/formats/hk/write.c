/* Writing HK 1.0: header, metadata, table of contents, payloads, and the appendix that it carries.
 */
#include <inttypes.h>
#include <stdlib.h>

#include "formats/hk/hk.h"
#include "model/packed.h"
#include "model/ties.h"

typedef struct writer {
    const wb_model *model;
    const wb_hk_file *source; /* the HK file that the model came from, or NULL */
    wb_sink *sink;
    size_t count;
    uint64_t alignment, end;
    wb_hk_header header;
    wb_hk_metadata metadata;
    wb_buffer toc;
    wb_hk_entry *entries;
    wb_placement *placements;
    size_t *stored_by; /* for each tensor: itself, or the earlier one that it is tied to */
    wb_ties ties;
} writer;

static wb_status choose_alignment(writer *w, uint32_t asked, wb_error *err) {
    if (asked && (!wb_is_power_of_two(asked) || asked > WB_HK_MAX_ALIGNMENT))
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "HK's alignment is a power of two up to 65536, such as 128, 4096 or 16384, "
                       "not %" PRIu32,
                       asked);
    bool inherits = w->source && w->source->alignment % 128 == 0;
    w->alignment = asked ? asked : inherits ? w->source->alignment : 128;
    if (w->alignment < 128)
        wb_report_add(w->sink->report, WB_NOTE_INFO,
                      "an alignment under 128 is valid HK, but `hk verify` rejects it");
    return WB_OK;
}

static uint8_t sparsity_label(const wb_form *form) {
    switch (form->encoding->id) {
    case WB_BITMASK:
        return WB_HK_BITMASK;
    case WB_SPARSE_2_4:
        return WB_HK_2_4;
    case WB_BSR: /* HK's own reader ignores the label that is named for it */
        return WB_HK_CSR;
    default:
        break;
    }
    /* Any other label on plain data would have HK's own reader take it for packed. */
    bool plain = form->encoding->block_elements && form->layout != WB_BLOCK_SPARSE_2_4;
    return plain && form->sparsity_type != WB_HK_PRUNED ? WB_HK_DENSE : form->sparsity_type;
}

/* HK's own tools do not enforce the limit, so a name that came from an HK file stays. */
static wb_status check_name(const writer *w, wb_str name, wb_error *err) {
    if (name.size <= WB_HK_MAX_NAME ||
        (w->source && wb_model_find(wb_model_origin(w->model), name)))
        return WB_OK;
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "tensor '%.*s': its name has %zu bytes, and HK allows %d; rename it, or write "
                   "safetensors",
                   WB_SHOW(name), name.size, WB_HK_MAX_NAME);
}

/* All but the offsets. */
static wb_hk_entry describe(const wb_tensor *tensor) {
    const wb_form *form = &tensor->form;
    wb_hk_entry entry = {.name = tensor->name,
                         .shape = {(const char *)form->shape, 8 * (size_t)form->ndim},
                         .storage = (uint8_t)form->encoding->hk,
                         .layout = (uint8_t)form->layout,
                         .sparsity = sparsity_label(form),
                         .block_size = wb_form_group_size(form),
                         .sparsity_ratio = form->sparsity_ratio_bits};
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
        entry.streams[stream].size = wb_tensor_stream_size(tensor, (wb_stream)stream);
    return entry;
}

static wb_status find_tie(writer *w, size_t position, wb_error *err) {
    const wb_tensor *tensor = wb_model_tensor(w->model, position);
    const wb_tensor *twin = wb_ties_find(&w->ties, tensor);
    w->stored_by[position] = twin ? wb_index_find(&w->model->names, twin->name) : position;
    return twin ? WB_OK : wb_ties_add(&w->ties, tensor, err);
}

static wb_status list_tensors(writer *w, wb_error *err) {
    for (size_t i = 0; i < w->count; i++) {
        const wb_tensor *tensor = wb_model_tensor(w->model, i);
        WB_TRY(check_name(w, tensor->name, err));
        WB_TRY(find_tie(w, i, err));
        w->entries[i] = describe(tensor);
        w->header.tensor_toc_size +=
            WB_HK_LEAST_ENTRY + tensor->name.size + w->entries[i].shape.size;
    }
    return WB_OK;
}

static wb_status place_tensor(writer *w, size_t position, wb_error *err) {
    wb_hk_entry *entry = &w->entries[position];
    const wb_tensor *tensor = w->placements[position].tensor = wb_model_tensor(w->model, position);
    if (tensor->form.encoding->id != WB_NULL_REF) /* even an empty payload must lie in the file */
        entry->streams[WB_STREAM_DATA].offset = w->header.tensor_data_offset;
    for (size_t stream = 0; stream < WB_STREAM_COUNT; stream++) {
        wb_hk_range *range = &entry->streams[stream];
        if (!range->size)
            continue;
        range->offset = w->placements[position].offsets[stream] = wb_round_up(w->end, w->alignment);
        if (!wb_fits(range->offset, range->size, INT64_MAX / 2))
            return wb_fail(err, WB_ERR_UNSUPPORTED, "tensor '%.*s' is too large for any file",
                           WB_SHOW(entry->name));
        w->end = range->offset + range->size;
    }
    return WB_OK;
}

/* A tied tensor repeats the real type and the offsets, which every reader takes; shared_ref would
 * lose the type. */
static wb_status lay_out(writer *w, wb_error *err) {
    wb_hk_header *header = &w->header;
    header->metadata_offset = WB_HK_HEADER_SIZE;
    header->metadata_size = w->metadata.bytes.size;
    header->tensor_toc_offset = header->metadata_offset + header->metadata_size;
    header->tensor_data_offset = w->end =
        wb_round_up(header->tensor_toc_offset + header->tensor_toc_size, w->alignment);
    for (size_t i = 0; i < w->count; i++) {
        size_t owner = w->stored_by[i];
        if (owner == i)
            WB_TRY(place_tensor(w, i, err));
        else
            memcpy(w->entries[i].streams, w->entries[owner].streams, sizeof w->entries[i].streams);
        wb_hk_entry_put(&w->toc, &w->entries[i]);
    }
    return WB_OK;
}

static size_t checksum_size(const writer *w) {
    return 4 * (w->count + 1);
}

static void fill_checksums(writer *w) {
    char *table = w->metadata.bytes.data + w->metadata.bytes.size - checksum_size(w);
    for (size_t i = 0; i < w->count; i++)
        wb_store_u32(table + 4 * i, w->placements[w->stored_by[i]].crc);
    wb_store_u32(table + 4 * w->count, wb_hk_table_check(table, w->entries, w->count));
}

static wb_status put_appendix_bytes(void *context, wb_str bytes, wb_error *err) {
    writer *w = context;
    w->end += bytes.size;
    return wb_sink_put(w->sink, w->end - bytes.size, bytes, err);
}

static wb_status carry_appendix(writer *w, wb_error *err) {
    wb_hk_state old;
    if (!w->sink->history)
        return WB_OK;
    WB_TRY(wb_hk_read_state(w->sink->history, &old, err));
    if (!old.appendix_offset || old.appendix_offset == old.file_size)
        return WB_OK;
    w->header.appendix_offset = w->end = wb_round_up(w->end, 8);
    if (w->sink->file)
        return wb_hk_pass_over(w->sink->history, old.appendix_offset, old.file_size,
                               put_appendix_bytes, w, w->sink->run, err);
    w->end += old.file_size - old.appendix_offset;
    return WB_OK;
}

/* The two flags that describe the tensors. Raw storage is a writer's claim, kept while it holds. */
static uint64_t content_flags(const writer *w) {
    uint64_t flags = w->source ? w->source->header.flags & WB_HK_RAW_WEIGHT_STORAGE : 0;
    for (size_t i = 0; i < w->count; i++) {
        const wb_encoding *encoding = wb_model_tensor(w->model, i)->form.encoding;
        if (!wb_encoding_is_dense(encoding))
            flags &= ~(uint64_t)WB_HK_RAW_WEIGHT_STORAGE;
        if (encoding->id == WB_SPARSE_2_4)
            flags |= WB_HK_SPARSITY_2_4;
    }
    return flags;
}

static wb_status put_header(writer *w, wb_error *err) {
    wb_hk_header *header = &w->header;
    uint64_t mask;
    header->version_major = 1;
    header->alignment = w->alignment == WB_HK_MAX_ALIGNMENT ? w->alignment / 2 : w->alignment;
    header->tensor_count = w->count;
    header->metadata_kv_count = w->metadata.count;
    header->split_index = w->sink->shard.index;
    header->split_count = wb_max(w->sink->shard.count, 1);
    header->flags = wb_hk_implied_flags(header, &mask) | content_flags(w);
    uint8_t bytes[WB_HK_HEADER_SIZE];
    wb_hk_header_pack(header, bytes);
    return wb_sink_put(w->sink, 0, (wb_str){(const char *)bytes, sizeof bytes}, err);
}

static void note_changes(const writer *w, bool seal) {
    wb_report *report = w->sink->report;
    if (!w->source)
        return;
    if (wb_hk_has_v2_entries(&w->source->header))
        wb_report_add(report, WB_NOTE_LOSS,
                      "the hashes and backend layout ids of the source's V2 entries are left out: "
                      "the output is HK 1.0, which every release of HK reads");
    if (w->source->damaged_key.data)
        wb_report_add(report, WB_NOTE_LOSS,
                      "the source's metadata key '%.*s' is damaged, and is left out",
                      WB_SHOW(w->source->damaged_key));
    if ((w->source->header.flags & WB_HK_SEALED) && !seal)
        wb_report_add(report, WB_NOTE_INFO,
                      "the source was sealed and the output is not: `weightbox seal` seals it");
}

static wb_status write_file(writer *w, const wb_write_options *options, wb_error *err) {
    wb_sink *sink = w->sink;
    WB_TRY(wb_hk_check_byte_order(w->model, err));
    WB_TRY(choose_alignment(w, options->alignment, err));
    WB_TRY(list_tensors(w, err));
    WB_TRY(wb_hk_write_metadata(w->model, sink, checksum_size(w), &w->metadata, err));
    WB_TRY(lay_out(w, err));
    note_changes(w, options->seal);
    if (w->metadata.mark_offset)
        sink->mark_offset = w->header.metadata_offset + w->metadata.mark_offset;

    WB_TRY(wb_sink_put_tensors(sink, w->placements, w->count, err));
    fill_checksums(w);
    WB_TRY(wb_sink_put_buffer(sink, w->header.metadata_offset, &w->metadata.bytes, err));
    WB_TRY(wb_sink_put_buffer(sink, w->header.tensor_toc_offset, &w->toc, err));
    WB_TRY(carry_appendix(w, err));
    WB_TRY(put_header(w, err));
    return wb_sink_extend(sink, w->end, err);
}

wb_status wb_hk_write(const wb_model *model, const wb_write_options *options, wb_sink *sink,
                      wb_error *err) {
    size_t count = wb_model_count(model);
    writer w = {.model = model,
                .source = wb_hk_file_of(model),
                .sink = sink,
                .count = count,
                .entries = calloc(count + 1, sizeof(wb_hk_entry)),
                .placements = calloc(count + 1, sizeof(wb_placement)),
                .stored_by = calloc(count + 1, sizeof(size_t))};
    wb_status status = w.entries && w.placements && w.stored_by ? write_file(&w, options, err)
                                                                : wb_fail_memory(err);
    wb_ties_free(&w.ties);
    wb_buffer_free(&w.metadata.bytes);
    wb_buffer_free(&w.toc);
    free(w.entries);
    free(w.placements);
    free(w.stored_by);
    return status;
}
