/* From a model's tokenizer files to its keys. */
#include "arch/tokenizer/keys.h"

#include "base/text.h"
#include "model/report.h"

bool wb_is_tokenizer_key(wb_str name) {
    return wb_str_starts_with(name, WB_GGML) || wb_is_template_key(name) ||
           wb_is_sampling_key(name);
}

void wb_tokenizer_check_options(wb_fields options) {
    const char *kind = wb_vocabulary_kinds[WB_CHARACTER_BPE].name;
    if (!wb_str_is(wb_field_text(options, "model", kind), kind))
        wb_field_wrong(options, "model", "\"gemma4\"");
    wb_field_list(options, "visible", WB_JSON_STRING);
    for (const wb_json *item = options.json ? options.json->first : NULL; item; item = item->next)
        if (!wb_str_is(item->key, "model") && !wb_str_is(item->key, "visible"))
            wb_reading_fail(options.reading, WB_ERR_FORMAT,
                            "%s: '%s%.*s' is unknown: the keys there are 'model' and 'visible'",
                            options.where, options.prefix, WB_SHOW(item->key));
}

/* Gives whether the files hold a vocabulary. `named` has the general.name that goes with it. */
static bool derive_vocabulary(wb_tokenizer_reader *reader, const wb_model *named, wb_model *keys) {
    wb_reader_open(reader);
    wb_tokenizer_check_options(reader->family);
    bool found = wb_read_vocabulary(reader);
    if (found) {
        wb_check_stripping(reader, named);
        wb_specials_to_keys(reader, keys);
    }
    uint32_t segments = wb_field_index(reader->config, "type_vocab_size", 0);
    if (segments)
        wb_put_key(reader->reading, keys, WB_GGML "token_type_count",
                   wb_value_from_int(WB_TYPE_U32, segments));
    if (found && reader->request->pre_tokenizer && reader->vocabulary.kind != WB_BYTE_LEVEL)
        wb_report_add(reader->request->report, WB_NOTE_FALLBACK,
                      "the pre-tokenizer's name is not used: only byte-level BPE has one");
    wb_reader_close(reader);
    return found;
}

static void derive_rest(wb_reading *reading, const wb_tokenizer_request *request, wb_model *keys) {
    wb_templates_to_keys(reading, request->from, keys);
    wb_sampling_to_keys(wb_fields_of_file(reading, request->from, WB_GENERATION_FILE), keys,
                        request->report);
}

bool wb_read_stated(wb_reading *reading, const wb_tokenizer_request *request, wb_stated *out) {
    wb_reading attempt = {.err = &out->why};
    wb_tokenizer_reader reader = {
        .reading = &attempt, .request = request, .accepts_any_splitting = true};
    *out = (wb_stated){.keys = wb_scratch_model(reading, NULL)};
    if (!out->keys)
        return false;
    derive_vocabulary(&reader, request->from, out->keys);
    out->without_rows = reader.without_rows;
    if (wb_reading_end(&attempt, WB_OK)) {
        reading->arena.failed |= out->why.status == WB_ERR_MEMORY;
        wb_remove_entries(reading, out->keys, WB_METADATA, wb_is_tokenizer_key);
    }
    derive_rest(reading, request, out->keys);
    return wb_reading_ok(reading);
}

static wb_model *derive(wb_reading *reading, const wb_tokenizer_request *request,
                        const wb_model *to) {
    wb_model *keys = wb_scratch_model(reading, NULL);
    wb_tokenizer_reader reader = {.reading = reading, .request = request};
    if (keys && !derive_vocabulary(&reader, to, keys) && !wb_token_count(request->from)) {
        wb_put_key(reading, keys, WB_KIND_KEY,
                   wb_value_from_text(WB_TYPE_STRING, wb_cstr(WB_NO_VOCABULARY)));
        wb_report_add(request->report, WB_NOTE_LOSS,
                      "the model has no tokenizer.json, or other file with a vocabulary: without a "
                      "tokenizer, llama.cpp takes only token ids");
    }
    derive_rest(reading, request, keys);
    return keys;
}

/* The arrays are large, so `to` borrows them. */
static void hand_over(wb_reading *reading, const wb_model *keys, wb_model *to) {
    wb_str key;
    if (wb_reading_ok(reading))
        reading->status = wb_model_keep_model(to, keys, reading->err);
    for (size_t i = 0; wb_reading_ok(reading) && i < wb_model_entry_count(keys, WB_METADATA); i++) {
        const wb_value *value = wb_model_entry(keys, WB_METADATA, i, &key);
        if (wb_index_find(&to->tables[WB_METADATA].index, key) == WB_ABSENT)
            reading->status = wb_model_link(to, WB_METADATA, key, *value, reading->err);
        else
            wb_put_entry(reading, to, WB_METADATA, key, *value);
    }
}

static bool is_edit_of_settings(wb_str name) {
    return wb_is_tokenizer_key(name) && !wb_str_is(name, WB_KIND_KEY);
}

static void name_pre_tokenizer(wb_reading *reading, wb_model *to, const char *name) {
    wb_put_key(reading, to, WB_PRE_KEY, wb_value_from_text(WB_TYPE_STRING, wb_cstr(name)));
}

wb_status wb_tokenizer_to_keys(const wb_tokenizer_request *request, wb_model *to, wb_error *err) {
    const wb_model *from = request->from;
    wb_reading reading = {.err = err};
    wb_tokenizer_request named = *request;
    wb_str edited_name = wb_model_text(from, WB_PRE_KEY);
    if (!named.pre_tokenizer && edited_name.size)
        named.pre_tokenizer = wb_arena_copy(&reading.arena, edited_name);
    wb_model *keys = derive(&reading, &named, to);
    hand_over(&reading, keys, to);
    bool names_no_kind = wb_str_is(wb_model_text(from, WB_KIND_KEY), WB_NO_VOCABULARY);
    wb_copy_entries(&reading, to, from, WB_METADATA,
                    names_no_kind ? is_edit_of_settings : wb_is_tokenizer_key);
    if (request->pre_tokenizer && edited_name.size)
        name_pre_tokenizer(&reading, to, request->pre_tokenizer);
    wb_model_release(keys);
    return wb_reading_end(&reading, WB_OK);
}

/* HK's own converter stores the patterns and a list of stop tokens, which llama.cpp does not read.
 */
static void translate_hk_keys(wb_reading *reading, const wb_tokenizer_request *request,
                              wb_model *to) {
    const wb_model *from = request->from;
    if (wb_key(from, WB_HK_STOPS_KEY)) {
        wb_stops stops = wb_stops_of_keys(from);
        wb_stops_to_keys(reading, &stops, to, request->report);
    }
    if (request->pre_tokenizer || wb_key(from, WB_PRE_KEY) || !wb_key(from, WB_HK_PATTERNS_KEY))
        return;
    const wb_pre_tokenizer *row = wb_pre_tokenizer_of_patterns(reading, from);
    if (row)
        name_pre_tokenizer(reading, to, row->name);
    else
        wb_refuse_splitting(reading, wb_model_label(from),
                            wb_field(wb_fields_of_metadata(reading, from), WB_HK_PATTERNS_KEY));
}

bool wb_keys_are_outgrown(const wb_tokenizer_request *request) {
    size_t count = wb_token_count(request->from);
    return count && request->rows && count != request->rows &&
           wb_has_entry_that(request->from, WB_FILES, wb_is_vocabulary_file);
}

wb_status wb_tokenizer_refresh_keys(const wb_tokenizer_request *request, wb_model *to,
                                    wb_error *err) {
    wb_reading reading = {.err = err};
    translate_hk_keys(&reading, request, to);
    if (wb_keys_are_outgrown(request)) {
        wb_model *keys = derive(&reading, request, to);
        hand_over(&reading, keys, to);
        wb_model_release(keys);
    } else if (request->pre_tokenizer) {
        wb_check_pre_tokenizer_name(wb_cstr(request->pre_tokenizer), request->report);
        name_pre_tokenizer(&reading, to, request->pre_tokenizer);
    }
    return wb_reading_end(&reading, WB_OK);
}
