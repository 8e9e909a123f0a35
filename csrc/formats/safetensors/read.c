/* safetensors: a u64 length, that much JSON, then the tensors' bytes with nothing between them. */
#include <inttypes.h>

#include "base/bytes.h"
#include "base/json.h"
#include "base/text.h"
#include "formats/safetensors/safetensors.h"

typedef struct description {
    wb_str name;
    wb_form form;
    uint64_t begin, end; /* within the data */
} description;

static wb_status read_metadata(wb_model *model, const wb_json *pairs, wb_error *err) {
    if (pairs->type != WB_JSON_OBJECT && pairs->type != WB_JSON_NULL)
        return wb_fail(err, WB_ERR_FORMAT, "__metadata__ is not an object");
    WB_JSON_EACH(pair, pairs) {
        if (pair->type != WB_JSON_STRING)
            return wb_fail(err, WB_ERR_FORMAT, "metadata '%.*s' is not a string",
                           WB_SHOW(pair->key));
        wb_str key = {wb_arena_copy(&model->arena, pair->key), pair->key.size};
        wb_str text = {wb_arena_copy(&model->arena, pair->text), pair->text.size};
        if (!key.data || !text.data)
            return wb_fail_memory(err);
        WB_TRY(
            wb_model_link(model, WB_METADATA, key, wb_value_from_text(WB_TYPE_STRING, text), err));
    }
    return WB_OK;
}

static bool read_numbers(const wb_json *list, size_t most, uint64_t *out) {
    if (!wb_json_is(list, WB_JSON_ARRAY) || list->count > most)
        return false;
    WB_JSON_EACH(number, list) {
        if (!wb_json_to_u64(number, out++))
            return false;
    }
    return true;
}

static wb_status read_description(const wb_json *entry, description *out, wb_error *err) {
    const wb_json *dtype = wb_json_get(entry, "dtype"), *shape = wb_json_get(entry, "shape");
    const wb_json *offsets = wb_json_get(entry, "data_offsets");
    uint64_t range[2] = {0};
    *out = (description){.name = entry->key};
    if (!wb_json_is(dtype, WB_JSON_STRING))
        return wb_fail(err, WB_ERR_FORMAT, "it has no dtype");
    out->form.encoding = wb_encoding_from_safetensors(dtype->text);
    if (!out->form.encoding)
        return wb_fail(err, WB_ERR_UNSUPPORTED, "unknown dtype '%.*s'", WB_SHOW(dtype->text));
    if (!read_numbers(shape, WB_MAX_RANK, out->form.shape))
        return wb_fail(err, WB_ERR_FORMAT, "its shape is not a list of at most %d sizes",
                       WB_MAX_RANK);
    if (!read_numbers(offsets, 2, range) || offsets->count != 2 || range[0] > range[1] ||
        range[1] > INT64_MAX)
        return wb_fail(err, WB_ERR_FORMAT, "its data_offsets are not a start and an end");
    out->form.ndim = (int)shape->count;
    out->begin = range[0];
    out->end = range[1];
    return WB_OK;
}

/* The format allows no byte that belongs to no tensor, or to two: nothing can hide in a file. */
static wb_status check_coverage(wb_extent *extents, size_t count, uint64_t data_offset,
                                uint64_t size, wb_error *err) {
    WB_TRY(wb_check_extents(extents, count, size, err));
    uint64_t covered = data_offset;
    for (const wb_extent *next = extents; next < extents + count; next++) {
        if (next->offset != covered)
            return wb_fail(err, WB_ERR_FORMAT,
                           "tensor '%.*s' starts at byte %" PRIu64 ", not %" PRIu64
                           ": tensors may neither overlap nor leave a gap",
                           WB_SHOW(next->name), next->offset, covered);
        covered += next->size;
    }
    if (covered != size)
        return wb_fail(err, WB_ERR_FORMAT, "%" PRIu64 " stray bytes follow the last tensor",
                       size - covered);
    return WB_OK;
}

static wb_status add_tensor(wb_model *model, const wb_source *document, uint64_t data_offset,
                            const description *found, wb_error *err) {
    wb_source *data =
        wb_source_slice(document, data_offset + found->begin, found->end - found->begin);
    wb_tensor *tensor;
    WB_TRY(wb_tensor_of_source(found->name, &found->form, data, &tensor, err));
    tensor->has_source_offset = true;
    tensor->source_offset = found->begin;
    return wb_model_adopt(model, tensor, err);
}

static wb_status read_entries(wb_model *model, const wb_source *document, const wb_json *root,
                              uint64_t data_offset, wb_arena *arena, wb_error *err) {
    description *found = wb_arena_alloc(arena, root->count, sizeof *found);
    wb_extent *extents = wb_arena_alloc(arena, root->count, sizeof *extents);
    if (!found || !extents)
        return wb_fail_memory(err);
    size_t count = 0;
    WB_JSON_EACH(entry, root) {
        if (wb_str_is(entry->key, WB_SAFETENSORS_METADATA_KEY)) {
            WB_TRY(read_metadata(model, entry, err));
            continue;
        }
        description *next = &found[count];
        if (read_description(entry, next, err)) {
            wb_error_prefix(err, "tensor '%.*s'", WB_SHOW(entry->key));
            return err->status;
        }
        extents[count++] =
            (wb_extent){data_offset + next->begin, next->end - next->begin, next->name};
    }
    WB_TRY(check_coverage(extents, count, data_offset, document->size, err));
    WB_TRY(wb_index_reserve(&model->names, count, err));
    for (size_t i = 0; i < count; i++)
        WB_TRY(add_tensor(model, document, data_offset, &found[i], err));
    return WB_OK;
}

static wb_status read_header_size(const wb_source *document, uint64_t *size, wb_error *err) {
    if (document->size < sizeof *size)
        return wb_fail(err, WB_ERR_FORMAT, "too short to be safetensors");
    WB_TRY(wb_source_read(document, 0, sizeof *size, size, err));
    if (*size > WB_SAFETENSORS_MAX_HEADER)
        return wb_fail(err, WB_ERR_FORMAT,
                       "the safetensors header claims %" PRIu64 " bytes, and the limit is %d",
                       *size, WB_SAFETENSORS_MAX_HEADER);
    if (*size > document->size - sizeof *size)
        return wb_fail(err, WB_ERR_FORMAT,
                       "the file is cut short (truncated): it has %" PRIu64
                       " bytes, and its header alone takes %" PRIu64 ": download or copy it again",
                       document->size, *size + sizeof *size);
    return WB_OK;
}

static wb_status read_document(wb_model *model, const wb_source *document, wb_arena *arena,
                               wb_error *err) {
    uint64_t size;
    WB_TRY(read_header_size(document, &size, err));
    void *scratch = wb_arena_alloc(arena, document->data ? 1 : size, 1);
    if (!scratch)
        return wb_fail_memory(err);
    const void *text;
    const wb_json *root;
    WB_TRY(wb_source_view(document, sizeof size, size, scratch, &text, err));
    if (wb_json_parse((wb_str){text, size}, arena, &root, err)) {
        wb_error_prefix(err, "the safetensors header");
        return err->status;
    }
    if (root->type != WB_JSON_OBJECT)
        return wb_fail(err, WB_ERR_FORMAT, "the safetensors header is not a JSON object");
    return read_entries(model, document, root, sizeof size + size, arena, err);
}

wb_status wb_safetensors_read(wb_model *model, const wb_source *document, wb_error *err) {
    wb_arena arena = {0};
    wb_status status = read_document(model, document, &arena, err);
    wb_arena_free(&arena);
    return status;
}
