/* Finding a model's family, and putting its description together. */
#include "arch/family.h"

#include "arch/description.h"
#include "base/text.h"

enum { MAX_ANCESTORS = 16 };

/* These say which models a description is for, so one that extends it does not inherit them. */
static const char *const own_keys[] = {"name",    "architecture", "model_types",   "wrappers",
                                       "becomes", "extends",      "recognised_by", "note"};

static wb_fields builtin_at(wb_reading *reading, size_t index) {
    wb_str text = wb_builtin_description(index);
    const char *where = "a built-in description";
    return text.size ? wb_fields_parse(reading, text, where)
                     : wb_fields_of_json(reading, NULL, where);
}

/* As written, without what it extends. Past the end it has no JSON. */
static wb_fields description_at(wb_reading *reading, const wb_model *model, size_t index) {
    if (!model || !model->description_path)
        return builtin_at(reading, index);
    return index ? builtin_at(reading, index - 1)
                 : wb_fields_parse(reading, model->description, model->description_path);
}

static wb_fields find_parent(wb_fields child, wb_str name) {
    wb_fields parent;
    for (size_t i = 0; (parent = builtin_at(child.reading, i)).json; i++)
        if (wb_str_equal(wb_field_text(parent, "name", NULL), name))
            return parent;
    wb_field_wrong(child, "extends", "a list of the names of built-in descriptions");
    return parent;
}

/* Null removes a member. An object at the top is merged member by member; all else is replaced. */
static void merge(wb_arena *arena, wb_json *into, const wb_json *from, bool at_top) {
    WB_JSON_EACH(member, from) {
        const char *key = wb_cstr(wb_arena_copy(arena, member->key)).data;
        const wb_json *old = wb_json_get(into, key);
        if (member->type == WB_JSON_NULL) {
            wb_json_remove(into, key);
        } else if (at_top && member->type == WB_JSON_OBJECT) {
            wb_json *merged = wb_json_copy(arena, wb_json_is(old, WB_JSON_OBJECT) ? old : NULL);
            merge(arena, merged, member, false);
            wb_json_set(arena, into, key, merged);
        } else {
            wb_json_set(arena, into, key, member);
        }
    }
}

static void gather(wb_json *into, wb_fields description, int *ancestors) {
    WB_JSON_EACH(name, wb_field_list(description, "extends", WB_JSON_STRING)) {
        if (++*ancestors > MAX_ANCESTORS)
            wb_field_wrong(description, "extends", "a short list");
        if (!wb_reading_check(description.reading))
            gather(into, find_parent(description, name->text), ancestors);
    }
    for (size_t i = 0; i < WB_COUNT(own_keys); i++)
        wb_json_remove(into, own_keys[i]);
    if (description.json)
        merge(&description.reading->arena, into, description.json, true);
}

static const char *text_of(wb_fields fields, const char *key, const char *otherwise) {
    return wb_reading_text(fields.reading, wb_field_text(fields, key, otherwise));
}

static bool load(wb_fields description, wb_family *out) {
    wb_reading *reading = description.reading;
    wb_description_check_size(description);
    wb_json *whole = wb_json_new(&reading->arena, WB_JSON_OBJECT);
    if (wb_reading_check(reading))
        return false;
    gather(whole, description, &(int){0});
    wb_family family = {.fields = wb_fields_of_json(reading, whole, description.where)};
    wb_description_read(&family);
    family.name = text_of(family.fields, "name", NULL);
    family.architecture = text_of(family.fields, "architecture", family.name);
    if (wb_reading_check(reading))
        return false;
    *out = family;
    return true;
}

wb_status wb_model_describe(wb_model *model, wb_str text, const char *path, wb_error *err) {
    wb_reading reading = {.err = err};
    wb_family family;
    load(wb_fields_parse(&reading, text, path), &family);
    WB_TRY(wb_reading_end(&reading, WB_OK));
    model->description = (wb_str){wb_arena_copy(&model->arena, text), text.size};
    model->description_path = wb_arena_copy(&model->arena, wb_cstr(path));
    return model->description.data && model->description_path ? WB_OK : wb_fail_memory(err);
}

/* ---- By a config ---------------------------------------------------------------------------- */

static bool is_listed(const wb_json *names, wb_str name) {
    if (!names)
        return false;
    if (names->type == WB_JSON_STRING)
        return wb_str_equal(names->text, name);
    WB_JSON_EACH(item, names) {
        if (is_listed(item, name))
            return true;
    }
    return false;
}

static bool wraps(wb_fields description, wb_fields config) {
    return is_listed(wb_field(description, "wrappers"), wb_field_text(config, "model_type", ""));
}

/* Another head, such as a classifier's, makes another model. */
static bool has_usual_head(wb_fields config, const wb_json *own_classes, bool wrapped) {
    WB_JSON_EACH(class, wb_field_list(config, "architectures", WB_JSON_STRING)) {
        wb_str name = class->text;
        if (!wb_str_ends_with(name, "ForCausalLM") && !wb_str_ends_with(name, "Model") &&
            !(wrapped && wb_str_ends_with(name, "ForConditionalGeneration")) &&
            !is_listed(own_classes, name))
            return false;
    }
    return true;
}

static void require_model_type(wb_fields config, const wb_json *types) {
    WB_JSON_EACH(class, wb_field_list(config, "architectures", WB_JSON_STRING)) {
        WB_JSON_EACH(type, types) {
            if (is_listed(type, class->text))
                wb_field_wrong(
                    config, "model_type",
                    wb_arena_printf(&config.reading->arena, "'%.*s'", WB_SHOW(type->key)));
        }
    }
}

static bool fits_config(wb_fields description, wb_fields config) {
    const wb_json *types = wb_fields_part(description, "model_types").json;
    wb_str type = wb_field_text(config, "model_type", "");
    if (types && !type.size)
        require_model_type(config, types);
    if (!wraps(description, config))
        return wb_json_find(types, type) &&
               has_usual_head(config, wb_json_find(types, type), false);
    wb_str inner = wb_field_text(wb_fields_part(config, "text_config"), "model_type", "");
    bool known = !inner.size || wb_str_equal(inner, type) || wb_json_find(types, inner);
    return known && has_usual_head(config, NULL, true);
}

bool wb_family_of_config(wb_fields config, const wb_model *model, wb_family *out) {
    wb_fields next;
    for (size_t i = 0; config.json && (next = description_at(config.reading, model, i)).json; i++)
        if (fits_config(next, config))
            return load(next, out);
    return false;
}

bool wb_family_is_wrapped(const wb_family *family, wb_fields config) {
    return wraps(family->fields, config);
}

/* A few keys, such as the stop tokens, may stand in either place. A text model's settings may
 * also depend on its vision tower. */
wb_fields wb_family_text_config(const wb_family *family, wb_fields config) {
    static const char *const shared[] = {"tie_word_embeddings", "bos_token_id", "eos_token_id",
                                         "pad_token_id", "vision_config"};
    wb_fields text = wb_fields_part(config, "text_config");
    if (!wraps(family->fields, config) || !text.json)
        return config;
    wb_json *whole = wb_json_copy(&config.reading->arena, text.json);
    for (size_t i = 0; i < WB_COUNT(shared); i++)
        if (wb_field(config, shared[i]))
            wb_json_set(&config.reading->arena, whole, shared[i], wb_field(config, shared[i]));
    text.json = whole;
    return text;
}

bool wb_family_ties_head(const wb_family *family, wb_fields config) {
    const wb_json *usual = wb_json_get(wb_field(family->fields, "defaults"), "tie_word_embeddings");
    return wb_field_flag(config, "tie_word_embeddings", wb_json_is(usual, WB_JSON_TRUE));
}

wb_fields wb_stored_file(wb_reading *reading, const wb_model *model, const char *name) {
    if (wb_model_has_file(model, name))
        return wb_fields_of_file(reading, model, name);
    return wb_fields_document(wb_fields_of_metadata(reading, model),
                              wb_reading_printf(reading, WB_HF_PREFIX "%s", name));
}

/* ---- By GGUF metadata ----------------------------------------------------------------------- */

static wb_scope metadata_scope(wb_fields description, wb_str architecture, const wb_model *model) {
    wb_reading *reading = description.reading;
    const char *prefix = wb_arena_printf(&reading->arena, "%.*s.", WB_SHOW(architecture));
    return (wb_scope){.fields = wb_fields_of_metadata(reading, model),
                      .prefix = wb_cstr(prefix).data,
                      .tensors = model,
                      .description = description.where};
}

/* Several families may share an architecture. The best sign is the config that the model was made
 * from, and the next is a description's own test. Zero means that it does not fit. */
static int fit_of(wb_fields description, const wb_model *model, wb_fields config) {
    wb_str architecture = wb_model_text(model, WB_ARCHITECTURE_KEY);
    wb_str own = wb_field_text(description, "architecture", text_of(description, "name", NULL));
    if (!wb_field(description, "model_types") || !wb_str_equal(own, architecture))
        return 0;
    const wb_json *test = wb_field(description, "recognised_by");
    wb_scope scope = metadata_scope(description, architecture, model);
    if (test && !wb_is_true(wb_evaluate(&scope, test).json))
        return 0;
    return 1 + (test != NULL) + 2 * (config.json && fits_config(description, config));
}

bool wb_family_of_metadata(wb_reading *reading, const wb_model *model, wb_family *out) {
    if (!wb_model_text(model, WB_ARCHITECTURE_KEY).size)
        return false;
    /* A damaged config matters only to those who need it. */
    wb_reading aside = {.err = &(wb_error){0}};
    wb_fields config = wb_stored_file(&aside, model, "config.json"), next, best = {0};
    int best_fit = 0;
    for (size_t i = 0; (next = description_at(reading, model, i)).json; i++) {
        int fit = fit_of(next, model, config);
        if (fit && i == 0 && model->description_path)
            fit = INT32_MAX;
        if (fit > best_fit)
            best = next;
        best_fit = fit > best_fit ? fit : best_fit;
    }
    reading->arena.failed |= wb_reading_end(&aside, WB_OK) == WB_ERR_MEMORY;
    return best_fit && load(best, out);
}

wb_scope wb_scope_of_config(const wb_family *family, wb_fields text_config) {
    return (wb_scope){.fields = text_config,
                      .defaults = wb_field(family->fields, "defaults"),
                      .description = family->fields.where};
}

wb_scope wb_scope_of_metadata(const wb_family *family, const wb_model *model) {
    return metadata_scope(family->fields, wb_cstr(family->architecture), model);
}

bool wb_has_gguf_names(const wb_model *model) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (wb_str_is(tensor->name, WB_EMBEDDING) ||
            wb_glob_match(wb_cstr("blk.[0-9]*"), tensor->name))
            return true;
    return false;
}
