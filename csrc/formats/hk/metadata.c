/* The metadata section: the model's own keys, those that tie a shard to its set, and ours, which
 * hold what HK cannot say. Ours are a stored format: docs/formats/hk.md gives each byte. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "formats/hk/hk.h"
#include "os/path.h"

#define TYPES_KEY WB_RESERVED_PREFIX "types"
#define GGUF_VERSION_KEY WB_RESERVED_PREFIX "gguf_version"
#define FOLDER_NAME_KEY WB_RESERVED_PREFIX "folder_name"
#define FILE_PREFIX WB_RESERVED_PREFIX "file."

enum { LEAST_PAIR = 7 };

static bool is_shard_key(wb_str key) {
    static const char *const keys[] = {"split_index", "split_count",      "shard_files",
                                       "index_file",  "total_size_bytes", "total_tensors"};
    for (size_t i = 0; i < WB_COUNT(keys); i++)
        if (wb_str_is(key, keys[i]))
            return true;
    return false;
}

/* ---- Reading -------------------------------------------------------------------------------- */

typedef struct pair {
    wb_str whole, key;
    wb_hk_value value;
} pair;

typedef struct reader {
    wb_model *model;
    wb_hk_file *file;
    pair *pairs;
    wb_str types;
    wb_index hints; /* from a key to the position of its hint in `types` */
} reader;

static wb_status split_pairs(reader *r, wb_error *err) {
    const wb_hk_header *header = &r->file->header;
    wb_str section;
    WB_TRY(wb_source_hold(r->model->file, header->metadata_offset, header->metadata_size, &section,
                          err));
    section.size = header->metadata_size;
    wb_cursor cursor = wb_cursor_over(section);
    for (size_t i = 0; i < header->metadata_kv_count; i++) {
        pair *p = &r->pairs[i];
        size_t start = cursor.at;
        p->key = wb_cursor_prefixed(&cursor, 2);
        p->value.tag = wb_cursor_u8(&cursor);
        p->value.bytes = wb_cursor_prefixed(&cursor, 4);
        p->whole = (wb_str){section.data + start, cursor.at - start};
        if (cursor.overrun)
            return wb_fail(err, WB_ERR_FORMAT,
                           "metadata entry %zu, at offset %" PRIu64
                           ", runs past metadata_size: the "
                           "file is damaged",
                           i, header->metadata_offset + start);
    }
    return WB_OK;
}

static bool hints_are_whole(wb_str types) {
    wb_cursor cursor = wb_cursor_over(types);
    while (wb_cursor_left(&cursor)) {
        wb_cursor_prefixed(&cursor, 2);
        wb_cursor_take(&cursor, 3);
    }
    return !cursor.overrun;
}

static wb_status index_hints(reader *r, wb_str types, wb_error *err) {
    r->types = types;
    for (wb_cursor cursor = wb_cursor_over(types); wb_cursor_left(&cursor);
         wb_cursor_take(&cursor, 3)) {
        size_t earlier;
        wb_str key = wb_cursor_prefixed(&cursor, 2);
        WB_TRY(wb_index_add(&r->hints, key, cursor.at, &earlier, err));
    }
    return WB_OK;
}

/* A key that is not as we write it is only noted, so that the tensors stay within reach. */
static wb_status read_own(reader *r, const pair *p, wb_error *err) {
    wb_hk_file *file = r->file;
    wb_str bytes = p->value.bytes;
    bool is_bytes = p->value.tag == WB_HK_BYTES;
    if (wb_str_is(p->key, TYPES_KEY)) {
        if (is_bytes && !r->types.data && hints_are_whole(bytes))
            return index_hints(r, bytes, err);
    } else if (wb_str_starts_with(p->key, FILE_PREFIX)) {
        wb_str name = wb_str_after(p->key, strlen(FILE_PREFIX));
        if (is_bytes && wb_path_is_inside(name))
            return wb_model_link(r->model, WB_FILES, name, wb_value_from_text(WB_TYPE_BYTES, bytes),
                                 err);
    } else if (wb_str_is(p->key, WB_HK_CHECKSUM_KEY)) {
        if (is_bytes && !file->checksums.data) {
            file->checksums = bytes;
            return WB_OK;
        }
    } else if (wb_str_is(p->key, WB_SHARD_MARK_KEY)) {
        if (p->value.tag == WB_HK_STRING)
            return wb_model_link(r->model, WB_METADATA, p->key,
                                 wb_value_from_text(WB_TYPE_STRING, bytes), err);
    } else if (wb_str_is(p->key, FOLDER_NAME_KEY)) {
        if (p->value.tag == WB_HK_STRING) {
            r->model->folder_name = bytes;
            return WB_OK;
        }
    } else if (wb_str_is(p->key, GGUF_VERSION_KEY)) {
        if (p->value.tag == WB_HK_INT64 && bytes.size == 8 &&
            wb_load_u64(bytes.data) <= UINT32_MAX) {
            r->model->gguf_version = wb_load_u32(bytes.data);
            return WB_OK;
        }
    } else {
        file->later_keys[file->later_key_count++] = p->whole;
        return WB_OK;
    }
    file->damaged_key = p->key;
    return WB_OK;
}

static wb_status read_visible(reader *r, const pair *p, wb_error *err) {
    if (r->file->header.split_count > 1 && is_shard_key(p->key))
        return WB_OK;
    wb_hk_hint hint;
    size_t position = r->types.data ? wb_index_find(&r->hints, p->key) : WB_ABSENT;
    if (position != WB_ABSENT) {
        const uint8_t *bytes = (const uint8_t *)r->types.data + position;
        hint = (wb_hk_hint){bytes[0], bytes[1], bytes[2]};
    }
    wb_value value;
    WB_TRY(wb_hk_value_decode(p->value, position == WB_ABSENT ? NULL : &hint, &r->model->arena,
                              &value, err));
    return wb_model_link(r->model, WB_METADATA, p->key, value, err);
}

static wb_status read_pairs(reader *r, bool own, wb_error *err) {
    for (const pair *p = r->pairs; p < r->pairs + r->file->header.metadata_kv_count; p++) {
        if (wb_str_starts_with(p->key, WB_RESERVED_PREFIX) != own)
            continue;
        wb_status status = own ? read_own(r, p, err) : read_visible(r, p, err);
        if (status != WB_OK) {
            wb_error_prefix(err, "metadata key '%.*s'", WB_SHOW(p->key));
            return status;
        }
    }
    return WB_OK;
}

static wb_status read_section(reader *r, wb_error *err) {
    WB_TRY(split_pairs(r, err));
    WB_TRY(read_pairs(r, true, err));
    return read_pairs(r, false, err);
}

wb_status wb_hk_read_metadata(wb_model *model, wb_hk_file *file, wb_error *err) {
    uint64_t count = file->header.metadata_kv_count;
    WB_TRY(wb_hk_check_count("metadata entries", count, WB_MAX_KEYS, file->header.metadata_size,
                             LEAST_PAIR, err));
    if (!count)
        return WB_OK;
    pair *pairs = malloc(count * sizeof *pairs);
    reader r = {.model = model, .file = file, .pairs = pairs};
    file->later_keys = wb_arena_alloc(&model->arena, count, sizeof(wb_str));
    wb_status status = r.pairs && file->later_keys ? read_section(&r, err) : wb_fail_memory(err);
    wb_index_free(&r.hints);
    free(pairs);
    return status;
}

/* ---- Writing -------------------------------------------------------------------------------- */

/* Returns where the value starts. Its tag and length are filled in by end_pair. */
static size_t begin_pair(wb_hk_metadata *out, const char *prefix, wb_str key) {
    wb_buffer_put_uint(&out->bytes, strlen(prefix) + key.size, 2);
    wb_buffer_put_str(&out->bytes, wb_cstr(prefix));
    wb_buffer_put_str(&out->bytes, key);
    wb_buffer_grow(&out->bytes, 5);
    return out->bytes.size;
}

static wb_status end_pair(wb_hk_metadata *out, const char *prefix, wb_str key, size_t start,
                          uint8_t tag, wb_error *err) {
    WB_TRY(wb_buffer_check(&out->bytes, err));
    size_t size = out->bytes.size - start;
    if (strlen(prefix) + key.size > UINT16_MAX || size > UINT32_MAX)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "metadata key '%s%.*s': HK holds keys under 64 KiB and values under 4 GiB; "
                       "shorten or remove it",
                       prefix, WB_SHOW(key));
    out->bytes.data[start - 5] = (char)tag;
    wb_store_u32(out->bytes.data + start - 4, (uint32_t)size);
    out->count++;
    return WB_OK;
}

static wb_status put_pair(wb_hk_metadata *out, const char *prefix, wb_str key, uint8_t tag,
                          wb_str value, wb_error *err) {
    size_t start = begin_pair(out, prefix, key);
    wb_buffer_put_str(&out->bytes, value);
    return end_pair(out, prefix, key, start, tag, err);
}

static wb_status put_fixed(wb_hk_metadata *out, const char *key, uint8_t tag, wb_str value,
                           wb_error *err) {
    return put_pair(out, "", wb_cstr(key), tag, value, err);
}

static wb_status put_visible(const wb_model *model, const wb_sink *sink, wb_buffer *types,
                             wb_hk_metadata *out, wb_error *err) {
    for (size_t i = 0; i < wb_model_entry_count(model, WB_METADATA); i++) {
        wb_str key;
        const wb_value *value = wb_model_entry(model, WB_METADATA, i, &key);
        if (wb_str_starts_with(key, WB_RESERVED_PREFIX) ||
            (sink->shard.count > 1 && is_shard_key(key))) {
            wb_report_add(sink->report, WB_NOTE_LOSS,
                          "metadata key '%.*s' is left out: the container itself needs that name",
                          WB_SHOW(key));
            continue;
        }
        uint8_t tag;
        wb_hk_hint hint;
        size_t start = begin_pair(out, "", key);
        if (wb_hk_value_encode(value, &out->bytes, &tag, &hint)) {
            wb_buffer_put_prefixed(types, key, 2);
            wb_buffer_put(types, (uint8_t[]){hint.type, hint.item_type, hint.flags}, 3);
        }
        WB_TRY(end_pair(out, "", key, start, tag, err));
    }
    return wb_buffer_check(types, err);
}

/* HK's own tools write these numbers as text. */
static wb_status put_decimal(wb_hk_metadata *out, const char *key, uint64_t number, wb_error *err) {
    char text[24];
    snprintf(text, sizeof text, "%" PRIu64, number);
    return put_fixed(out, key, WB_HK_STRING, wb_cstr(text), err);
}

static wb_status put_shard_keys(const wb_shard *shard, wb_hk_metadata *out, wb_error *err) {
    WB_TRY(put_decimal(out, "split_index", shard->index, err));
    WB_TRY(put_decimal(out, "split_count", shard->count, err));
    wb_str key = wb_cstr("shard_files");
    size_t start = begin_pair(out, "", key);
    for (uint32_t i = 0; i < shard->count; i++) {
        wb_buffer_put_str(&out->bytes, wb_cstr(i ? ", " : "["));
        wb_json_put_string(&out->bytes, wb_cstr(shard->file_names[i]));
    }
    wb_buffer_put_str(&out->bytes, wb_cstr("]"));
    WB_TRY(end_pair(out, "", key, start, WB_HK_STRING, err));
    if (shard->index_name)
        WB_TRY(put_fixed(out, "index_file", WB_HK_STRING, wb_cstr(shard->index_name), err));
    if (shard->mark.size) {
        WB_TRY(put_fixed(out, WB_SHARD_MARK_KEY, WB_HK_STRING, shard->mark, err));
        out->mark_offset = out->bytes.size - shard->mark.size;
    }
    WB_TRY(put_decimal(out, "total_size_bytes", shard->set_bytes, err));
    return put_decimal(out, "total_tensors", shard->set_tensors, err);
}

/* What only the first shard of a set needs. */
static wb_status put_model_keys(const wb_model *model, wb_hk_metadata *out, wb_error *err) {
    uint64_t version = model->gguf_version;
    if (version)
        WB_TRY(put_fixed(out, GGUF_VERSION_KEY, WB_HK_INT64, (wb_str){(char *)&version, 8}, err));
    if (model->folder_name.size && wb_model_has_file(model, "config.json"))
        WB_TRY(put_fixed(out, FOLDER_NAME_KEY, WB_HK_STRING, model->folder_name, err));
    for (size_t i = 0; i < wb_model_entry_count(model, WB_FILES); i++) {
        wb_str name;
        const wb_value *file = wb_model_entry(model, WB_FILES, i, &name);
        WB_TRY(put_pair(out, FILE_PREFIX, name, WB_HK_BYTES, file->data, err));
    }
    const wb_hk_file *source = wb_hk_file_of(model);
    for (size_t i = 0; source && i < source->later_key_count; i++, out->count++)
        wb_buffer_put_str(&out->bytes, source->later_keys[i]);
    return WB_OK;
}

wb_status wb_hk_write_metadata(const wb_model *model, const wb_sink *sink, size_t checksum_size,
                               wb_hk_metadata *out, wb_error *err) {
    wb_buffer types = {0};
    wb_status status = put_visible(model, sink, &types, out, err);
    if (status == WB_OK && types.size)
        status = put_fixed(out, TYPES_KEY, WB_HK_BYTES, wb_buffer_str(&types), err);
    wb_buffer_free(&types);
    WB_TRY(status);
    if (sink->shard.count > 1)
        WB_TRY(put_shard_keys(&sink->shard, out, err));
    if (sink->shard.index == 0)
        WB_TRY(put_model_keys(model, out, err));

    wb_str key = wb_cstr(WB_HK_CHECKSUM_KEY);
    size_t start = begin_pair(out, "", key);
    wb_buffer_grow(&out->bytes, checksum_size);
    WB_TRY(end_pair(out, "", key, start, WB_HK_BYTES, err));
    if (out->count > WB_MAX_KEYS)
        return wb_fail(err, WB_ERR_UNSUPPORTED,
                       "%" PRIu64 " metadata entries are over the limit of %d", out->count,
                       WB_MAX_KEYS);
    return WB_OK;
}
