/* GGUF: a header, key/value pairs, tensor descriptions, padding, then the tensors' bytes. */
#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"
#include "formats/gguf/gguf.h"
#include "model/value.h"

enum { SMALLEST_PAIR = 13, SMALLEST_DESCRIPTION = 24, FIRST_GUESS = 64 << 10 };

typedef struct description {
    wb_str name;
    wb_form form;
    uint64_t offset, size;
} description;

typedef struct reader {
    wb_model *model;
    wb_cursor cursor;
    uint64_t tensor_count, pair_count, data_offset;
    uint32_t alignment;
    wb_extent *extents;                 /* of each tensor */
    bool is_foreign[WB_ENCODING_COUNT]; /* this file means another layout by the type's code */
} reader;

static wb_status fail_cut_header(const reader *r, wb_error *err) {
    return wb_fail(err, WB_ERR_FORMAT,
                   "the file is cut short (truncated) or damaged: it ends at byte %zu, inside its "
                   "GGUF header: download or copy it again",
                   (size_t)r->model->file->size);
}

/* Nothing says where the header ends. So a step that runs past what is in memory, as it can in a
 * remote file, starts again with more. */
static wb_status read_growing(reader *r, wb_status (*step)(reader *, wb_error *), wb_error *err) {
    const wb_source *file = r->model->file;
    size_t start = r->cursor.at;
    wb_status status = step(r, err);
    while (status && r->cursor.overrun && r->cursor.size < file->size) {
        wb_str more;
        WB_TRY(wb_source_hold(file, 0, r->cursor.size + r->cursor.size / 2, &more, err));
        r->cursor = wb_cursor_over(more);
        wb_cursor_take(&r->cursor, start);
        status = step(r, err);
    }
    return status;
}

static wb_status read_version(reader *r, wb_error *err) {
    wb_cursor_take(&r->cursor, 4);
    uint32_t version = r->model->gguf_version = wb_cursor_u32(&r->cursor);
    if (r->cursor.overrun)
        return fail_cut_header(r, err);
    if (version == 2 || version == 3)
        return WB_OK;
    if (version == 1)
        return wb_fail(
            err, WB_ERR_UNSUPPORTED,
            "GGUF version 1, which llama.cpp no longer reads either: convert the model again");
    if (version && __builtin_bswap32(version) <= 3)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "a big-endian GGUF: swap its byte order with gguf-convert-endian");
    return wb_fail(err, WB_ERR_UNSUPPORTED,
                   "unknown GGUF version %" PRIu32 ": versions 2 and 3 open", version);
}

static wb_status read_counts(reader *r, wb_error *err) {
    r->tensor_count = wb_cursor_u64(&r->cursor);
    r->pair_count = wb_cursor_u64(&r->cursor);
    if (r->tensor_count > WB_MAX_TENSORS || r->pair_count > WB_MAX_KEYS)
        return wb_fail(err, WB_ERR_FORMAT,
                       "the header claims %" PRIu64 " tensors and %" PRIu64
                       " metadata keys, and the limits are %d and %d: the file is damaged",
                       r->tensor_count, r->pair_count, WB_MAX_TENSORS, WB_MAX_KEYS);
    if (r->cursor.overrun ||
        r->tensor_count * SMALLEST_DESCRIPTION + r->pair_count * SMALLEST_PAIR >
            r->model->file->size - r->cursor.at)
        return fail_cut_header(r, err);
    return WB_OK;
}

static wb_status read_pair(reader *r, wb_error *err) {
    size_t start = r->cursor.at;
    wb_str key = wb_cursor_prefixed(&r->cursor, sizeof(uint64_t));
    uint32_t type = wb_cursor_u32(&r->cursor);
    if (r->cursor.overrun)
        return wb_fail(err, WB_ERR_FORMAT,
                       "the file is cut short (truncated) or damaged: the metadata key at byte %zu "
                       "runs past its %zu bytes: download it again, or copy it in binary mode",
                       start, r->cursor.size);
    wb_value value;
    if (!wb_value_parse(&r->cursor, type, &value, err))
        return wb_model_link(r->model, WB_METADATA, key, value, err);
    wb_error_prefix(err, "metadata '%.*s' at byte %zu", WB_SHOW(key), start);
    if (r->cursor.overrun)
        wb_error_prefix(err, "the file is cut short (truncated) at %zu bytes, or damaged",
                        r->cursor.size);
    return err->status;
}

/* A merged file may keep the keys with a count of 0 or 1: there they are ordinary metadata. */
static wb_status take_split_keys(wb_model *model, wb_error *err) {
    int64_t index, count;
    if (!wb_model_int(model, WB_GGUF_SPLIT_COUNT_KEY, &count) || count <= 1)
        return WB_OK;
    if (!wb_model_int(model, WB_GGUF_SPLIT_INDEX_KEY, &index) || index < 0 || index >= count ||
        count > WB_MAX_SHARDS)
        return wb_fail(err, WB_ERR_FORMAT, "split.no and split.count do not describe a shard");
    model->shard_index = (uint32_t)index;
    model->shard_count = (uint32_t)count;
    WB_TRY(wb_model_unlink(model, WB_METADATA, wb_cstr(WB_GGUF_SPLIT_INDEX_KEY), err));
    WB_TRY(wb_model_unlink(model, WB_METADATA, wb_cstr(WB_GGUF_SPLIT_COUNT_KEY), err));
    return wb_model_unlink(model, WB_METADATA, wb_cstr(WB_GGUF_SPLIT_TENSORS_KEY), err);
}

static void check_layout(reader *r, const wb_form *form, uint64_t room) {
    if (wb_gguf_shows_other_layout(form, room, r->alignment))
        r->is_foreign[form->encoding->id] = true;
}

static wb_status read_description(reader *r, description *out, wb_error *err) {
    *out = (description){.name = wb_cursor_prefixed(&r->cursor, sizeof(uint64_t))};
    wb_form *form = &out->form;
    uint32_t rank = wb_cursor_u32(&r->cursor);
    if (rank > WB_MAX_RANK)
        return wb_fail(err, WB_ERR_FORMAT,
                       "tensor '%.*s': rank %" PRIu32 " is above the limit of %d",
                       WB_SHOW(out->name), rank, WB_MAX_RANK);
    form->ndim = (int)rank;
    while (rank--) /* the contiguous axis comes first in the file */
        form->shape[rank] = wb_cursor_u64(&r->cursor);
    uint32_t code = wb_cursor_u32(&r->cursor);
    out->offset = wb_cursor_u64(&r->cursor);
    if (r->cursor.overrun)
        return fail_cut_header(r, err);
    form->encoding = wb_encoding_from_ggml(code);
    if (form->encoding)
        check_layout(r, form, 0);
    if (!form->encoding || r->is_foreign[form->encoding->id]) {
        form->encoding = WB_ENCODING(WB_UNKNOWN);
        form->foreign_code = code;
    } else if (!wb_form_is_plain(form) || !wb_form_bytes(form, &out->size)) {
        return wb_fail(err, WB_ERR_FORMAT, "tensor '%.*s': %s cannot have the shape %s",
                       WB_SHOW(out->name), form->encoding->name, wb_form_shape_text(form).text);
    }
    if (out->offset % r->alignment || !wb_fits(out->offset, out->size, INT64_MAX))
        return wb_fail(err, WB_ERR_FORMAT,
                       "tensor '%.*s': its offset %" PRIu64
                       " is out of range or not aligned to %" PRIu32,
                       WB_SHOW(out->name), out->offset, r->alignment);
    return WB_OK;
}

/* A tensor of an unknown type reaches to the next tensor, or to the end of the file. */
static uint64_t room_after(const wb_extent *sorted, size_t count, uint64_t offset, uint64_t end) {
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (sorted[middle].offset <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return (low < count ? sorted[low].offset : end) - offset;
}

/* Also finds the types whose tensors do not take the room that ggml's layout would. */
static wb_status list_extents(reader *r, wb_error *err) {
    wb_extent *extents = r->extents;
    description pair[2] = {0};
    for (size_t i = 0; i < r->tensor_count; i++) {
        description *next = &pair[i % 2], *previous = &pair[1 - i % 2];
        WB_TRY(read_description(r, next, err));
        extents[i] = (wb_extent){next->offset, next->size, next->name};
        if (i && next->offset > previous->offset)
            check_layout(r, &previous->form, next->offset - previous->offset);
    }
    r->data_offset = wb_round_up(r->cursor.at, r->alignment);
    uint64_t last_start = 0, file_size = r->model->file->size;
    for (size_t i = 0; i < r->tensor_count; i++) {
        extents[i].offset += r->data_offset;
        last_start = wb_max(last_start, extents[i].offset);
    }
    /* Too little room for the last tensor is a file that was cut short. */
    const description *last = &pair[1 - r->tensor_count % 2];
    if (r->tensor_count && r->data_offset + last->offset == last_start &&
        wb_fits(last_start, last->size, file_size))
        check_layout(r, &last->form, wb_round_up(file_size - last_start, r->alignment));
    return WB_OK;
}

/* Walks the descriptions twice, since the data's start is known only after the last. */
static wb_status read_tensors(reader *r, wb_error *err) {
    const wb_source *file = r->model->file;
    wb_extent *extents = r->extents;
    size_t first_description = r->cursor.at;
    description next;
    WB_TRY(read_growing(r, list_extents, err));
    if (memchr(r->is_foreign, true, sizeof r->is_foreign)) { /* some of those sizes were wrong */
        r->cursor.at = first_description;
        WB_TRY(list_extents(r, err));
    }
    WB_TRY(wb_check_extents(extents, r->tensor_count, file->size, err));

    WB_TRY(wb_index_reserve(&r->model->names, r->tensor_count, err));
    r->cursor.at = first_description;
    for (size_t i = 0; i < r->tensor_count; i++) {
        wb_tensor *tensor;
        WB_TRY(read_description(r, &next, err));
        uint64_t start = r->data_offset + next.offset;
        if (!wb_fits(start, next.size, file->size))
            return wb_fail(err, WB_ERR_FORMAT, "the file changed while it was being opened");
        if (next.form.encoding->id == WB_UNKNOWN)
            next.size = room_after(extents, r->tensor_count, start, file->size);
        WB_TRY(wb_tensor_of_source(next.name, &next.form, wb_source_slice(file, start, next.size),
                                   &tensor, err));
        tensor->has_source_offset = true;
        tensor->source_offset = next.offset;
        WB_TRY(wb_model_adopt(r->model, tensor, err));
    }
    return WB_OK;
}

static wb_status describe_header(const reader *r, wb_error *err) {
    WB_TRY(wb_model_header_int(r->model, "version", r->model->gguf_version, err));
    WB_TRY(wb_model_header_int(r->model, "tensor_count", r->tensor_count, err));
    WB_TRY(wb_model_header_int(r->model, "metadata_kv_count", r->pair_count, err));
    WB_TRY(wb_model_header_int(r->model, "alignment", r->alignment, err));
    return wb_model_header_int(r->model, "tensor_data_offset", r->data_offset, err);
}

wb_status wb_gguf_read(wb_model *model, const wb_open_options *options, wb_error *err) {
    (void)options;
    wb_str head;
    WB_TRY(wb_source_hold(model->file, 0, FIRST_GUESS, &head, err));
    reader r = {.model = model, .cursor = wb_cursor_over(head)};
    WB_TRY(read_version(&r, err));
    WB_TRY(read_counts(&r, err));
    for (uint64_t i = 0; i < r.pair_count; i++)
        WB_TRY(read_growing(&r, read_pair, err));
    if (!wb_gguf_alignment(model, &r.alignment))
        return wb_fail(err, WB_ERR_FORMAT, "general.alignment is not a power of two");
    WB_TRY(take_split_keys(model, err));
    r.extents = calloc(r.tensor_count + 1, sizeof *r.extents);
    wb_status status = r.extents ? read_tensors(&r, err) : wb_fail_memory(err);
    free(r.extents);
    return status ? status : describe_header(&r, err);
}
