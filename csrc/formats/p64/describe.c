/* A P64 file's own fields, as the model's header table. */
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "formats/p64/p64.h"
#include "model/value.h"

static char *append(char *at, const char *text) {
    wb_str bytes = {text, strlen(text)};
    memcpy(at, bytes.data, bytes.size);
    return at + bytes.size;
}

static char *append_number(char *at, uint64_t number) {
    size_t digits = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        digits++;
    for (size_t i = digits; i > 0; i--, number /= 10)
        at[i - 1] = (char)('0' + number % 10);
    return at + digits;
}

static void put_number(wb_buffer *out, uint64_t number) {
    char digits[20];
    wb_buffer_put(out, digits, (size_t)(append_number(digits, number) - digits));
}

static void put_number_field(wb_buffer *out, const char *key, uint64_t number) {
    wb_json_put_key(out, wb_cstr(key));
    put_number(out, number);
}

/* JSON holds only UTF-8, so other text is shown with its stray bytes escaped. */
static wb_str as_utf8(wb_str text, char shown[1024]) {
    if (wb_utf8_valid(text))
        return text;
    wb_text_printable(text, shown, 1024);
    return wb_cstr(shown);
}

static void put_text_field(wb_buffer *out, const char *key, wb_str text) {
    char shown[1024];
    wb_json_put_key(out, wb_cstr(key));
    wb_json_put_string(out, as_utf8(text, shown));
}

static void put_bool_field(wb_buffer *out, const char *key, bool truth) {
    wb_json_put_key(out, wb_cstr(key));
    wb_buffer_put_str(out, wb_cstr(truth ? "true" : "false"));
}

static void put_char(wb_buffer *out, char c) {
    wb_buffer_put(out, &c, 1);
}

static void put_flag_names(wb_buffer *out, const wb_p64_file *file) {
    static const char *const names[] = {"little_endian", "raw_transcode", "ternary",
                                        "q4k_soa",       "layer_major",   "layer_pack",
                                        "layer_schedule"};
    put_char(out, '[');
    for (size_t bit = 0; bit < WB_COUNT(names); bit++) {
        if (file->header.flags >> bit & 1) {
            wb_json_put_comma(out);
            wb_json_put_string(out, wb_cstr(names[bit]));
        }
    }
    put_char(out, ']');
}

static void put_fields(wb_buffer *out, const wb_p64_file *file, wb_p64_field first,
                       wb_p64_field end) {
    for (wb_p64_field field = first; field < end; field++) {
        const uint32_t *word = &file->hparams.words[field];
        wb_json_put_key(out, wb_cstr(wb_p64_field_name(field)));
        if (wb_p64_field_is_float(field))
            wb_json_put_double(out, wb_load_f32(word));
        else
            put_number(out, *word);
    }
}

static void put_hparams(wb_buffer *out, const wb_p64_file *file) {
    put_char(out, '{');
    put_fields(out, file, 0, WB_P64_RECORD_FIELDS);
    put_char(out, '}');
}

static void put_extension(wb_buffer *out, const wb_p64_file *file) {
    put_char(out, '{');
    put_number_field(out, "revision", (uint64_t)wb_p64_extension_revision(file->extension.size));
    put_fields(out, file, WB_P64_RECORD_FIELDS, WB_P64_FIELD_COUNT);
    put_bool_field(out, "has_ple", file->hparams.ple.size != 0);
    put_char(out, '}');
}

/* This runs for each of perhaps 100,000 tensors, so what has a bounded size is put in one piece. */
static void put_tensor(wb_buffer *out, const wb_p64_entry *entry, uint32_t crc) {
    const char *role = wb_p64_role_name(entry->role);
    uint64_t big_endian = __builtin_bswap64(entry->hash);
    char hash[17], rest[256];
    wb_hex(&big_endian, sizeof big_endian, hash);
    char *at = append(append(rest, ",\"role\":\""), role ? role : "unknown");
    at = append_number(append(at, "\",\"role_id\":"), entry->role);
    at = append_number(append(at, ",\"dtype\":"), entry->dtype);
    at = append_number(append(at, ",\"manifold_idx\":"), entry->manifold);
    at = append_number(append(at, ",\"blob_offset\":"), entry->offset);
    at = append_number(append(at, ",\"source_offset\":"), entry->source_offset);
    at = append(append(at, ",\"source_name_hash\":\""), hash);
    at = append(append_number(append(at, "\",\"crc32c\":"), crc), "}");
    put_char(out, '{');
    put_text_field(out, "stored_name", entry->stored_name);
    wb_buffer_put(out, rest, (size_t)(at - rest));
}

static void put_tensors(wb_buffer *out, const wb_p64_file *file) {
    char shown[1024];
    put_char(out, '{');
    for (size_t i = 0; i < file->header.count; i++) {
        wb_json_put_key(out, as_utf8(file->entries[i].name, shown));
        put_tensor(out, &file->entries[i], wb_p64_checksum(file, i + 1));
    }
    put_char(out, '}');
}

static void put_schedule(wb_buffer *out, const wb_p64_file *file) {
    wb_str rows = wb_p64_schedule_bytes(file);
    put_char(out, '[');
    for (size_t i = 0; i < rows.size / WB_P64_RECORD; i++) {
        wb_p64_schedule_row row = wb_p64_load_schedule_row(wb_p64_record(rows, 0, i));
        wb_json_put_comma(out);
        put_char(out, '{');
        put_number_field(out, "layer", row.layer);
        put_number_field(out, "blob_begin", row.begin);
        put_number_field(out, "blob_end", row.end);
        put_number_field(out, "tensor_count", row.count);
        put_number_field(out, "roles_mask", row.roles);
        put_char(out, '}');
    }
    put_char(out, ']');
}

static void put_tokenizer(wb_buffer *out, const wb_p64_file *file) {
    const wb_p64_tokenizer *tokenizer = &file->tokenizer;
    put_char(out, '{');
    put_number_field(out, "version", tokenizer->version);
    put_number_field(out, "bos_token_id", tokenizer->bos);
    put_number_field(out, "eos_token_id", tokenizer->eos);
    put_bool_field(out, "add_bos_token", tokenizer->add_bos);
    put_text_field(out, "pre", tokenizer->pre);
    put_number_field(out, "token_count", tokenizer->token_count);
    put_number_field(out, "merge_count", tokenizer->merge_count);
    put_bool_field(out, "placeholder", tokenizer->is_placeholder);
    wb_json_put_key(out, wb_cstr("stop_token_ids"));
    put_char(out, '[');
    for (uint32_t i = 0; i < tokenizer->stops.count; i++) {
        wb_json_put_comma(out);
        put_number(out, tokenizer->stops.ids[i]);
    }
    put_char(out, ']');
    put_char(out, '}');
}

static void put_manifold_axes(wb_buffer *out, const wb_p64_file *file) {
    (void)file;
    wb_buffer_put_str(out, wb_cstr("[\"scale\",\"attention_depth\",\"epistemic_weight\","
                                   "\"topological_spin\",\"temporal_decay\",\"entropy_bias\","
                                   "\"spatial_phase\",\"recurrence_frequency\","
                                   "\"density_threshold\",\"manifold_curvature\"]"));
}

static void put_manifold(wb_buffer *out, const wb_p64_file *file) {
    for (size_t i = 0; i <= file->layers; i++) {
        wb_buffer_put_uint(out, WB_TYPE_F32, 4);
        wb_buffer_put_uint(out, WB_P64_AXES, 8);
        wb_buffer_put(out, wb_p64_record(file->bytes, file->header.manifold, i).data,
                      WB_P64_AXES * sizeof(float));
    }
}

typedef void serialiser(wb_buffer *out, const wb_p64_file *file);

/* The value's data is what `put` writes. The model takes that over rather than copy it. */
static wb_status add(wb_model *model, const wb_p64_file *file, const char *key, wb_value value,
                     serialiser *put, wb_error *err) {
    wb_buffer bytes = {0};
    put(&bytes, file);
    if (bytes.failed) {
        wb_buffer_free(&bytes);
        return wb_fail_memory(err);
    }
    wb_source *owner = wb_source_of_memory((wb_memory){bytes.data, bytes.size, free, bytes.data});
    wb_status status = owner ? wb_model_keep_source(model, owner, err) : wb_fail_memory(err);
    wb_source_release(owner);
    value.data = wb_buffer_str(&bytes);
    return status == WB_OK ? wb_model_link(model, WB_HEADER, wb_cstr(key), value, err) : status;
}

/* 2 if the file uses anything that only that revision of the writer would keep. */
static int revision_of(const wb_p64_file *file) {
    for (wb_p64_field field = WB_P64_SPECIFIED_FIELDS; field < WB_P64_FIELD_COUNT; field++)
        if (file->hparams.words[field])
            return 2;
    return file->extension.size || file->tokenizer.version >= 2 ? 2 : 1;
}

static wb_status add_numbers(wb_model *model, const wb_p64_file *file, wb_error *err) {
    const wb_p64_header *header = &file->header;
    const struct {
        const char *key;
        uint32_t number;
    } numbers[] = {
        {"version", header->version},
        {"revision", (uint32_t)revision_of(file)},
        {"flags", header->flags},
        {"page_size", header->page_size},
        {"tensor_count", header->count},
        {"hparams_offset", header->hparams},
        {"role_table_offset", header->schedule},
        {"tensor_table_offset", header->table},
        {"string_table_offset", header->strings},
        {"manifold_table_offset", header->manifold},
        {"tokenizer_offset", header->tokenizer},
        {"checksum_offset", header->checksums},
        {"metadata_crc32c", wb_p64_checksum(file, 0)},
    };
    for (size_t i = 0; i < WB_COUNT(numbers); i++)
        WB_TRY(wb_model_header_int(model, numbers[i].key, numbers[i].number, err));
    return WB_OK;
}

wb_status wb_p64_describe(wb_model *model, const wb_p64_file *file, wb_error *err) {
    static const char *const profiles[] = {
        [WB_P64_GGUF] = "gguf", [WB_P64_RAW] = "raw", [WB_P64_VISION] = "vision"};
    const wb_value json = {.type = WB_TYPE_JSON};
    const wb_value records = wb_value_from_array(WB_TYPE_ARRAY, file->layers + 1, wb_cstr(""));
    WB_TRY(wb_model_header_text(model, "profile", WB_TYPE_STRING, wb_cstr(profiles[file->profile]),
                                err));
    WB_TRY(add_numbers(model, file, err));
    WB_TRY(add(model, file, "flag_names", json, put_flag_names, err));
    WB_TRY(add(model, file, "hparams", json, put_hparams, err));
    if (file->extension.size)
        WB_TRY(add(model, file, "extension", json, put_extension, err));
    if (file->tokenizer.bytes.size)
        WB_TRY(add(model, file, "tokenizer", json, put_tokenizer, err));
    WB_TRY(add(model, file, "schedule", json, put_schedule, err));
    WB_TRY(add(model, file, "manifold_axes", json, put_manifold_axes, err));
    WB_TRY(add(model, file, "manifold", records, put_manifold, err));
    return add(model, file, "tensors", json, put_tensors, err);
}
