/* From a model's keys to its tokenizer files. Where it still has the files, they say more than the
 * keys, so only what the keys say otherwise is changed in them. */
#include "arch/tokenizer/keys.h"

#include "base/text.h"
#include "model/report.h"

/* A change to the files that may fail without failing the conversion. */
typedef struct change {
    wb_reading *reading;
    const wb_tokenizer_request *request; /* its `from` has the keys */
    const wb_model *stated;              /* what the files say, or NULL to replace them */
    wb_model *to;
    wb_vocabulary vocabulary;
    wb_specials specials;
} change;

static wb_json *token_as_json(const change *c, wb_special special) {
    return wb_json_string(&c->reading->arena, c->vocabulary.tokens[c->specials.ids[special]].text);
}

/* ---- New files ------------------------------------------------------------------------------ */

static const wb_json *new_settings(const change *c) {
    static const char *const kept[] = {"model_max_length", "padding_side", "chat_template"};
    static const char *const inputs[] = {"input_ids", "token_type_ids", "attention_mask"};
    wb_arena *arena = &c->reading->arena;
    wb_fields old = wb_fields_of_file(c->reading, c->to, WB_SETTINGS_FILE);
    wb_json *settings = wb_json_new(arena, WB_JSON_OBJECT),
            *names = wb_json_new(arena, WB_JSON_ARRAY);
    for (size_t i = 0; i < WB_COUNT(inputs); i += c->vocabulary.kind == WB_WORDPIECE ? 1 : 2)
        wb_json_append(arena, names, wb_json_string(arena, wb_cstr(inputs[i])));
    wb_json_set(arena, settings, "tokenizer_class",
                wb_json_string(arena, wb_cstr("PreTrainedTokenizerFast")));
    wb_json_set(arena, settings, "model_input_names", names);
    wb_json_set(arena, settings, "clean_up_tokenization_spaces", wb_json_bool(arena, false));
    for (int special = 0; special < WB_SPECIALS; special++) {
        const char *setting = wb_special_setting((wb_special)special, c->vocabulary.kind);
        if (setting && c->specials.ids[special] != WB_ABSENT)
            wb_json_set(arena, settings, setting, token_as_json(c, (wb_special)special));
    }
    for (size_t i = 0; i < WB_COUNT(kept); i++)
        wb_json_set(arena, settings, kept[i], wb_field(old, kept[i]));
    return settings;
}

static bool is_replaced(wb_str name) {
    return wb_is_token_file(name) || wb_str_is(name, WB_SPECIALS_FILE);
}

static void replace_files(const change *c) {
    wb_buffer text = {0};
    wb_put_tokenizer_json(c->reading, &text, c->request, &c->vocabulary, &c->specials);
    const wb_json *settings = new_settings(c);
    wb_remove_entries(c->reading, c->to, WB_FILES, is_replaced);
    wb_put_file(c->reading, c->to, wb_cstr("tokenizer.json"), wb_buffer_str(&text));
    wb_put_json_file(c->reading, c->to, WB_SETTINGS_FILE, settings);
    wb_buffer_free(&text);
}

/* ---- Edits ---------------------------------------------------------------------------------- */

static void set_in_file(const change *c, const char *name, const char *key, const wb_json *value) {
    wb_json *file = wb_edit_file(c->reading, c->to, name);
    wb_json_set(&c->reading->arena, file, key, value);
    wb_put_json_file(c->reading, c->to, name, file);
}

static void edit_special(const change *c, wb_special special) {
    const char *setting = wb_special_setting(special, c->vocabulary.kind);
    if (!setting)
        return;
    set_in_file(c, WB_SETTINGS_FILE, setting, token_as_json(c, special));
    if (wb_model_has_file(c->to, WB_SPECIALS_FILE))
        set_in_file(c, WB_SPECIALS_FILE, setting, token_as_json(c, special));
    if (special == WB_BOS || special == WB_PAD)
        wb_replace_configured(c->reading, c->to,
                              special == WB_BOS ? "bos_token_id" : "pad_token_id",
                              c->specials.ids[special]);
}

static bool same_framing(const wb_specials *a, const wb_specials *b) {
    return a->adds_bos == b->adds_bos && a->adds_eos == b->adds_eos && a->adds_sep == b->adds_sep &&
           (!a->adds_bos || a->ids[WB_BOS] == b->ids[WB_BOS]) &&
           (!a->adds_eos || a->ids[WB_EOS] == b->ids[WB_EOS]);
}

static void edit_framing(const change *c) {
    wb_arena *arena = &c->reading->arena;
    set_in_file(c, WB_SETTINGS_FILE, "add_bos_token", wb_json_bool(arena, c->specials.adds_bos));
    set_in_file(c, WB_SETTINGS_FILE, "add_eos_token", wb_json_bool(arena, c->specials.adds_eos));
    if (wb_model_has_file(c->to, "tokenizer.json"))
        set_in_file(c, "tokenizer.json", "post_processor",
                    wb_post_processor(c->reading, &c->vocabulary, &c->specials));
}

static void edit_files(const change *c) {
    wb_specials stated = wb_specials_of_keys(c->reading, c->stated, &c->vocabulary);
    for (int special = 0; special < WB_SPECIALS; special++)
        if (c->specials.ids[special] != WB_ABSENT &&
            c->specials.ids[special] != stated.ids[special])
            edit_special(c, (wb_special)special);
    if (!same_framing(&stated, &c->specials))
        edit_framing(c);
}

/* ---- The choice ----------------------------------------------------------------------------- */

static void note_failure(wb_reading *reading, wb_report *report, const char *what,
                         const wb_error *cause) {
    reading->arena.failed |= cause->status == WB_ERR_MEMORY;
    const char *text = wb_arena_printf(&reading->arena, "%s: %s", what, cause->message);
    if (text)
        wb_report_add_note(report, (wb_note){WB_NOTE_LOSS, text, cause->hint});
}

/* `what` starts the loss that a failure becomes. */
static void try_change(wb_reading *reading, change c, const char *what) {
    wb_error cause;
    wb_reading attempt = {.err = &cause};
    c.reading = &attempt;
    if (wb_reading_ok(reading) && wb_vocabulary_of_keys(&attempt, c.request->from, &c.vocabulary)) {
        c.specials = wb_specials_of_keys(&attempt, c.request->from, &c.vocabulary);
        if (c.stated)
            edit_files(&c);
        else
            replace_files(&c);
    }
    wb_vocabulary_free(&c.vocabulary);
    if (wb_reading_end(&attempt, WB_OK))
        note_failure(reading, c.request->report, what, &cause);
}

bool wb_keys_differ(const wb_model *keys, const wb_model *stated, wb_name_test *test) {
    wb_str key;
    for (size_t i = 0; i < wb_model_entry_count(keys, WB_METADATA); i++) {
        const wb_value *value = wb_model_entry(keys, WB_METADATA, i, &key);
        if (value && test(key) && !wb_same_value(value, wb_model_lookup(stated, WB_METADATA, key)))
            return true;
    }
    return false;
}

/* A name for a splitting that the table lacks says nothing against the files. */
static bool splits_otherwise(const wb_model *keys, const wb_model *stated) {
    const wb_pre_tokenizer *wanted = wb_pre_tokenizer_named(wb_model_text(keys, WB_PRE_KEY));
    const wb_pre_tokenizer *found = wb_pre_tokenizer_named(wb_model_text(stated, WB_PRE_KEY));
    return wanted && found && !wb_pre_tokenizers_split_alike(wanted, found);
}

static bool is_key_of_specials(wb_str name) {
    return wb_str_starts_with(name, WB_GGML) &&
           (wb_str_ends_with(name, "_token_id") || wb_str_ends_with(name, "_token"));
}

static void follow_generation(wb_reading *reading, const wb_model *keys, const wb_model *stated,
                              wb_model *to) {
    if (!wb_str_is(wb_model_text(keys, WB_KIND_KEY), wb_vocabulary_kinds[WB_WORDPIECE].name))
        wb_stops_to_files(reading, keys, stated, to);
    wb_sampling_to_files(reading, keys, to);
}

static void follow_keys(wb_reading *reading, const wb_tokenizer_request *request,
                        const wb_model *stated, wb_model *to) {
    const wb_model *keys = request->from;
    const char *what = "the tokenizer files do not follow the edited keys";
    bool has_tokens = wb_token_count(keys) > 0;
    if (has_tokens &&
        (wb_keys_differ(keys, stated, wb_is_vocabulary_key) || splits_otherwise(keys, stated)))
        try_change(reading, (change){.request = request, .to = to}, what);
    else if (wb_keys_differ(keys, stated, is_key_of_specials))
        try_change(reading, (change){.request = request, .stated = stated, .to = to}, what);
    if (!wb_same_templates(keys, stated))
        wb_templates_to_files(reading, keys, to);
    follow_generation(reading, keys, stated, to);
}

static void update_files(wb_reading *reading, const wb_tokenizer_request *request, wb_model *to) {
    size_t count = wb_token_count(request->from);
    wb_tokenizer_request files = {.from = to,
                                  .rows = count ? count : request->rows,
                                  .config = request->config,
                                  .options = request->options};
    wb_tokenizer_request edits = *request;
    wb_stated stated;
    if (!wb_has_entry_that(request->from, WB_METADATA, wb_is_tokenizer_key) ||
        wb_keys_are_outgrown(request))
        return;
    wb_read_stated(reading, &files, &stated);
    /* Keys that name no kind of tokenizer are a few edits, and the files state the rest. */
    wb_model *edited =
        count && wb_key(request->from, WB_KIND_KEY) ? NULL : wb_scratch_model(reading, stated.keys);
    if (edited) {
        wb_copy_entries(reading, edited, request->from, WB_METADATA, wb_is_tokenizer_key);
        edits.from = edited;
    }
    if (wb_reading_ok(reading))
        follow_keys(reading, &edits, stated.keys, to);
    wb_model_release(edited);
    wb_model_release(stated.keys);
}

static void make_files(wb_reading *reading, const wb_tokenizer_request *request, wb_model *to) {
    const wb_model *keys = request->from;
    if (wb_key(keys, WB_TOKENS_KEY))
        try_change(reading, (change){.request = request, .to = to}, "the tokenizer is left out");
    else
        wb_report_add(request->report, WB_NOTE_FALLBACK,
                      "the model has no tokenizer, so there are no tokenizer files");
    if (wb_has_entry_that(keys, WB_METADATA, wb_is_template_key))
        wb_templates_to_files(reading, keys, to);
    follow_generation(reading, keys, NULL, to);
}

wb_status wb_tokenizer_update_files(const wb_tokenizer_request *request, wb_model *to,
                                    wb_error *err) {
    wb_reading reading = {.err = err};
    if (!wb_has_entry_that(to, WB_FILES, wb_is_tokenizer_file))
        return WB_OK; /* the keys are no edits, and stay as metadata */
    update_files(&reading, request, to);
    wb_remove_entries(&reading, to, WB_METADATA, wb_is_tokenizer_key);
    return wb_reading_end(&reading, WB_OK);
}

wb_status wb_tokenizer_to_files(const wb_tokenizer_request *request, wb_model *to, wb_error *err) {
    wb_reading reading = {.err = err};
    if (wb_has_entry_that(to, WB_FILES, wb_is_vocabulary_file))
        return wb_tokenizer_update_files(request, to, err);
    make_files(&reading, request, to);
    wb_remove_entries(&reading, to, WB_METADATA, wb_is_tokenizer_key);
    return wb_reading_end(&reading, WB_OK);
}
