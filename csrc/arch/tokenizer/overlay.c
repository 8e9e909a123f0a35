/* Laying a newer tokenizer, such as an adapter's, over a model's. The work is done on files,
 * whichever form the model has, and then keys are derived from them again. */
#include "arch/tokenizer/keys.h"

#include "base/text.h"
#include "model/report.h"

/* A GGUF made from a folder keeps these files as text under "hf." and their names. */
static const struct {
    const char *file, *key;
} documents[] = {
    {WB_CONFIG_FILE, "hf." WB_CONFIG_FILE},
    {WB_GENERATION_FILE, "hf." WB_GENERATION_FILE},
};

typedef struct overlay {
    wb_reading *reading;
    const wb_model *base, *newer;
    uint64_t rows;
    wb_report *report;
    wb_model *before, *after; /* the tokenizer as files */
    wb_stated old, new;       /* and what those say */
    bool has_new_vocabulary;
} overlay;

static bool is_processor_file(wb_str name) {
    return wb_str_ends_with(name, "processor_config.json");
}

static bool is_any(wb_str name) {
    (void)name;
    return true;
}

/* Whether the model's keys are its tokenizer, and not just edits of its files. */
static bool lives_in_keys(const wb_model *model) {
    return wb_key(model, WB_KIND_KEY) != NULL;
}

/* ---- Files ---------------------------------------------------------------------------------- */

/* A splitting that has no row is written as any other: only its name matters here, and that stays.
 */
static wb_model *as_files(const overlay *o) {
    wb_model *files = wb_scratch_model(o->reading, o->base);
    wb_tokenizer_request request = {.from = o->base};
    if (!wb_pre_tokenizer_named(wb_model_text(o->base, WB_PRE_KEY)))
        request.pre_tokenizer = "gpt-2";
    for (size_t i = 0; i < WB_COUNT(documents); i++) {
        wb_str text = wb_model_text(o->base, documents[i].key);
        if (text.size && !wb_model_has_file(o->base, documents[i].file))
            wb_put_file(o->reading, files, wb_cstr(documents[i].file), text);
    }
    if (wb_reading_ok(o->reading))
        o->reading->status = wb_tokenizer_to_files(&request, files, o->reading->err);
    return files;
}

/* A copy of `object` in which the members of `newer` replace its own. A null says nothing. */
static wb_json *merged(wb_reading *reading, const wb_json *object, const wb_json *newer,
                       bool adds_keys) {
    wb_arena *arena = &reading->arena;
    wb_json *result = wb_json_new(arena, WB_JSON_OBJECT);
    size_t most = (size_t)(object ? object->count : 0) + (newer ? newer->count : 0), earlier;
    const wb_json **members = wb_arena_alloc(arena, most, sizeof *members),
                  *sides[] = {object, newer};
    wb_index positions = {0};
    for (size_t side = 0; side < WB_COUNT(sides); side++) {
        const wb_json *member = sides[side] ? sides[side]->first : NULL;
        for (; member && wb_reading_ok(reading); member = member->next) {
            bool is_new = wb_index_find(&positions, member->key) == WB_ABSENT;
            if (side && (is_new ? !adds_keys : member->type == WB_JSON_NULL))
                continue;
            size_t position = positions.count;
            reading->status =
                wb_index_add(&positions, member->key, position, &earlier, reading->err);
            members[is_new ? position : earlier] = member;
        }
    }
    for (size_t i = 0; i < positions.count; i++)
        wb_json_add(arena, result, members[i]->key, members[i]);
    wb_index_free(&positions);
    return result;
}

/* Where the merged file is just the newer one, it has that one's bytes. */
static void put_merged(const overlay *o, const char *name, const wb_json *object) {
    const wb_json *old = wb_fields_of_file(o->reading, o->after, name).json;
    const wb_json *newer = wb_fields_of_file(o->reading, o->newer, name).json;
    if (newer && wb_json_equal(object, newer) && !wb_json_equal(object, old))
        wb_put_file(o->reading, o->after, wb_cstr(name),
                    wb_model_lookup(o->newer, WB_FILES, wb_cstr(name))->data);
    else
        wb_put_json_file(o->reading, o->after, name, object);
}

/* Each of the two files names special tokens, and neither may hide what the newer other one says.
 */
static void merge_settings(const overlay *o) {
    wb_reading *reading = o->reading;
    const wb_json *new_settings = wb_fields_of_file(reading, o->newer, WB_SETTINGS_FILE).json;
    const wb_json *new_map = wb_fields_of_file(reading, o->newer, WB_SPECIALS_FILE).json;
    const wb_json *map = wb_fields_of_file(reading, o->after, WB_SPECIALS_FILE).json;
    wb_json *settings = wb_edit_file(reading, o->after, WB_SETTINGS_FILE);
    if (o->has_new_vocabulary)
        wb_json_remove(settings, "added_tokens_decoder");
    settings = merged(reading, settings, new_map, false);
    map = merged(reading, map, new_settings, false);
    put_merged(o, WB_SETTINGS_FILE, merged(reading, settings, new_settings, true));
    put_merged(o, WB_SPECIALS_FILE, merged(reading, map, new_map, true));
}

/* transformers saves every setting that is not the default, and marks such a file with its version.
 */
static bool replaces_generation(const overlay *o) {
    return wb_field(wb_fields_of_file(o->reading, o->newer, WB_GENERATION_FILE),
                    "transformers_version");
}

static void merge_generation(const overlay *o) {
    const wb_json *newer = wb_fields_of_file(o->reading, o->newer, WB_GENERATION_FILE).json;
    if (!newer)
        return;
    const wb_json *old = replaces_generation(o) ? NULL : wb_edit_generation(o->reading, o->after);
    put_merged(o, WB_GENERATION_FILE, merged(o->reading, old, newer, true));
}

/* The templates are the union of both sides', by name. */
static void merge_templates(const overlay *o) {
    wb_model *wanted = wb_scratch_model(o->reading, NULL),
             *found = wb_scratch_model(o->reading, NULL);
    wb_copy_entries(o->reading, wanted, o->old.keys, WB_METADATA, wb_is_template_key);
    wb_templates_to_keys(o->reading, o->newer, wanted);
    wb_templates_to_keys(o->reading, o->after, found);
    if (wb_reading_ok(o->reading) && !wb_same_templates(wanted, found))
        wb_templates_to_files(o->reading, wanted, o->after);
    wb_model_release(found);
    wb_model_release(wanted);
}

static void lay_files(const overlay *o) {
    if (o->has_new_vocabulary)
        wb_remove_entries(o->reading, o->after, WB_FILES, wb_is_token_file);
    wb_copy_entries(o->reading, o->after, o->newer, WB_FILES, wb_is_token_file);
    wb_copy_entries(o->reading, o->after, o->newer, WB_FILES, wb_is_template_file);
    merge_settings(o);
    merge_generation(o);
    merge_templates(o);
}

/* ---- What the files now say ----------------------------------------------------------------- */

static bool is_key_of_tokens(wb_str name) {
    return wb_str_is(name, WB_TOKENS_KEY) || wb_str_is(name, WB_GGML "merges");
}

static bool keeps_tokens(const overlay *o) {
    return wb_token_count(o->new.keys) &&
           !wb_keys_differ(o->new.keys, o->old.keys, is_key_of_tokens);
}

/* The files that list the same tokens in another form are still true. */
static void restore_token_files(const overlay *o) {
    wb_str name;
    for (size_t i = 0; i < wb_model_entry_count(o->before, WB_FILES); i++) {
        const wb_value *file = wb_model_entry(o->before, WB_FILES, i, &name);
        if (wb_is_token_file(name) && !wb_model_lookup(o->after, WB_FILES, name))
            wb_put_file(o->reading, o->after, name, file->data);
    }
}

/* Stop tokens that only repeat the base's were saved without a thought for the new tokenizer. */
static bool states_stops(const overlay *o) {
    wb_fields old = wb_fields_of_file(o->reading, o->before, WB_GENERATION_FILE);
    wb_fields newer = wb_fields_of_file(o->reading, o->newer, WB_GENERATION_FILE);
    const wb_json *stops = wb_field(newer, "eos_token_id");
    return stops && !wb_json_equal(stops, wb_field(old, "eos_token_id"));
}

/* A new end of text goes first among the stop tokens, and the earlier ones stay. */
static void follow_special_tokens(const overlay *o) {
    static const char *const ids[][2] = {{WB_GGML "bos_token_id", "bos_token_id"},
                                         {WB_GGML "padding_token_id", "pad_token_id"},
                                         {WB_GGML "eos_token_id", NULL}};
    for (size_t i = 0; i < WB_COUNT(ids); i++) {
        int64_t id;
        if (!wb_model_int(o->new.keys, ids[i][0], &id) ||
            wb_same_value(wb_key(o->new.keys, ids[i][0]), wb_key(o->old.keys, ids[i][0])))
            continue;
        if (ids[i][1])
            wb_replace_configured(o->reading, o->after, ids[i][1], (size_t)id);
        else
            wb_put_stop_first(o->reading, o->after, (size_t)id, states_stops(o));
    }
}

static void note_losses(const overlay *o) {
    size_t listed = wb_token_count(o->base);
    /* Files stay as they are, and are refused only when a GGUF is asked for. */
    if (o->new.why.status && lives_in_keys(o->base))
        wb_report_add(o->report, WB_NOTE_LOSS, "the new tokenizer will not reach a GGUF: %s",
                      o->new.why.message);
    if (o->new.without_rows > o->old.without_rows)
        wb_report_add(o->report, WB_NOTE_LOSS,
                      "%zu of the tokenizer's added tokens have no row in the embedding, so the "
                      "model cannot read them",
                      o->new.without_rows);
    if (listed && o->rows > listed && !wb_has_entry_that(o->newer, WB_FILES, wb_is_token_file) &&
        keeps_tokens(o))
        wb_report_add(o->report, WB_NOTE_LOSS,
                      "the embedding grows from %zu rows to %zu, and no tokenizer names the new "
                      "tokens: save it beside the adapter",
                      listed, (size_t)o->rows);
}

/* ---- Keys ----------------------------------------------------------------------------------- */

/* Only what the newer files have changed is set, so the keys that files cannot state stay. */
static void set_changed_keys(const overlay *o, wb_model *out) {
    bool is_resized = wb_token_count(o->new.keys) != wb_token_count(o->base);
    bool replaces_vocabulary = wb_token_count(o->new.keys) && (is_resized || !keeps_tokens(o));
    wb_str key;
    if (replaces_vocabulary)
        wb_remove_entries(o->reading, out, WB_METADATA, wb_is_vocabulary_key);
    if (replaces_generation(o))
        wb_remove_entries(o->reading, out, WB_METADATA, wb_is_sampling_key);
    for (size_t i = 0; i < wb_model_entry_count(o->new.keys, WB_METADATA); i++) {
        const wb_value *value = wb_model_entry(o->new.keys, WB_METADATA, i, &key);
        bool is_changed = !wb_same_value(value, wb_model_lookup(o->old.keys, WB_METADATA, key));
        if (wb_is_vocabulary_key(key))
            is_changed = replaces_vocabulary;
        else if (wb_is_sampling_key(key))
            is_changed |= replaces_generation(o);
        if (is_changed)
            wb_put_entry(o->reading, out, WB_METADATA, key, *value);
    }
}

static void set_documents(const overlay *o, wb_model *out) {
    for (size_t i = 0; i < WB_COUNT(documents); i++) {
        const char *name = documents[i].file;
        const wb_json *now = wb_fields_of_file(o->reading, o->after, name).json;
        if (!now || wb_json_equal(now, wb_fields_of_file(o->reading, o->before, name).json))
            continue;
        wb_buffer text = {0};
        wb_json_dump(&text, now, WB_JSON_SPACED);
        wb_put_key(o->reading, out, documents[i].key,
                   wb_value_from_text(WB_TYPE_STRING, wb_reading_take(o->reading, &text)));
        wb_buffer_free(&text);
        if (wb_model_has_file(o->base, name))
            wb_put_json_file(o->reading, out, name, now);
    }
}

/* ---- The whole ------------------------------------------------------------------------------ */

static void give_result(const overlay *o, wb_model *out) {
    bool has_files =
        !lives_in_keys(o->base) || wb_has_entry_that(o->base, WB_FILES, wb_is_vocabulary_file);
    if (has_files) {
        wb_remove_entries(o->reading, out, WB_FILES, wb_is_tokenizer_file);
        wb_copy_entries(o->reading, out, o->after, WB_FILES, is_any);
    }
    if (lives_in_keys(o->base)) {
        set_changed_keys(o, out);
        set_documents(o, out);
    } else {
        wb_remove_entries(o->reading, out, WB_METADATA,
                          wb_is_tokenizer_key); /* the files have them now */
    }
}

static void lay_files_over(overlay *o, wb_model *out) {
    o->has_new_vocabulary = wb_has_entry_that(o->newer, WB_FILES, wb_is_vocabulary_file);
    o->before = as_files(o);
    o->after = wb_scratch_model(o->reading, o->before);
    wb_tokenizer_request request = {.from = o->before,
                                    .rows = o->rows ? o->rows : wb_token_count(o->base)};
    if (!wb_read_stated(o->reading, &request, &o->old))
        return;
    lay_files(o);
    request.from = o->after;
    if (!wb_read_stated(o->reading, &request, &o->new))
        return;
    if (keeps_tokens(o))
        restore_token_files(o);
    follow_special_tokens(o);
    note_losses(o);
    give_result(o, out);
}

/* Keys win over files, so a model whose tokenizer is its files only has to bring them up to date.
 */
static void lay_keys_over(const overlay *o, wb_model *out) {
    wb_model *edited = wb_scratch_model(o->reading, out);
    wb_tokenizer_request request = {.from = edited, .rows = o->rows, .report = o->report};
    wb_model *target = lives_in_keys(o->base) ? out : edited;
    if (wb_keys_differ(o->newer, o->base, is_key_of_tokens))
        wb_remove_entries(o->reading, target, WB_METADATA, wb_is_vocabulary_key);
    if (wb_key(o->newer, "hf." WB_GENERATION_FILE)) /* then its keys are all of its defaults */
        wb_remove_entries(o->reading, target, WB_METADATA, wb_is_sampling_key);
    wb_copy_entries(o->reading, target, o->newer, WB_METADATA, wb_is_tokenizer_key);
    if (target == edited && wb_reading_ok(o->reading))
        o->reading->status = wb_tokenizer_to_files(&request, out, o->reading->err);
    wb_model_release(edited);
}

/* A stored file outranks the key that stands for it, so it follows a key that the base has taken
 * from the newer model. */
static void refresh_documents(const overlay *o, wb_model *out) {
    for (size_t i = 0; i < WB_COUNT(documents); i++) {
        const char *name = documents[i].file;
        wb_str text = wb_model_text(o->newer, documents[i].key);
        if (text.size && wb_model_has_file(o->base, name) && !wb_model_has_file(o->newer, name) &&
            wb_same_value(wb_key(o->newer, documents[i].key), wb_key(o->base, documents[i].key)))
            wb_put_file(o->reading, out, wb_cstr(name), text);
    }
}

static bool is_brought(wb_str name) {
    return wb_is_tokenizer_file(name) || wb_str_is(name, WB_GENERATION_FILE);
}

wb_status wb_model_with_tokenizer(const wb_model *base, const wb_model *newer, uint64_t rows,
                                  wb_report *report, wb_model **out, wb_error *err) {
    WB_TRY(wb_model_fetch_files(base, err));
    WB_TRY(wb_model_fetch_files(newer, err));
    wb_reading reading = {.err = err};
    overlay o = {.reading = &reading, .base = base, .newer = newer, .rows = rows, .report = report};
    wb_model *result = wb_scratch_model(&reading, base);
    bool is_resized = rows && wb_token_count(base) && rows != wb_token_count(base);
    wb_copy_entries(&reading, result, newer, WB_FILES, is_processor_file);
    if (!wb_token_count(newer) && (is_resized || wb_has_entry_that(newer, WB_FILES, is_brought)))
        lay_files_over(&o, result);
    if (wb_has_entry_that(newer, WB_METADATA, wb_is_tokenizer_key) &&
        !wb_str_is(wb_model_text(newer, WB_KIND_KEY), WB_NO_VOCABULARY))
        lay_keys_over(&o, result);
    refresh_documents(&o, result);
    wb_model_release(o.new.keys);
    wb_model_release(o.old.keys);
    wb_model_release(o.after);
    wb_model_release(o.before);
    wb_status status = wb_reading_end(&reading, WB_OK);
    if (status)
        wb_model_release(result);
    else
        *out = result;
    return status;
}
