/* Finding the same weight in two models: with or without a root, under GGUF's names or Hugging
 * Face's, fused or stacked. */
#include "arch/naming.h"
#include "arch/settings.h"
#include "base/text.h"

static void add(wb_converter *converter, wb_model *to, wb_str name, const wb_tensor *tensor) {
    if (wb_converter_failed(converter))
        return;
    bool is_free = !wb_model_find(to, name);
    converter->reading.status =
        wb_model_add(to, is_free ? name : tensor->name, tensor, converter->reading.err);
}

static bool has_all_names(const wb_model *model, const wb_model *of) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(of, i)); i++)
        if (!wb_model_find(model, tensor->name))
            return false;
    return true;
}

/* ---- Roots ---------------------------------------------------------------------------------- */

/* A model's names by what follows their roots. */
typedef struct names {
    const wb_model *model;
    const wb_family *family; /* or NULL, and then the first part of any name is its root */
    wb_index positions, roots;
    bool *ambiguous;
} names;

static wb_str first_part(wb_str name) {
    return (wb_str){name.data, wb_min(wb_str_find(name, "."), name.size)};
}

/* What is left must still be a module and its parameter. */
static wb_str after_root(const wb_family *family, wb_str name) {
    if (family)
        return wb_without_root(family, name);
    wb_str rest = wb_str_after(name, wb_min(first_part(name).size + 1, name.size));
    return first_part(rest).size < rest.size ? rest : name;
}

static void index_names(wb_converter *converter, names *self) {
    wb_reading *reading = &converter->reading;
    const wb_tensor *tensor;
    self->ambiguous =
        wb_arena_alloc(&reading->arena, wb_model_count(self->model) + 1, sizeof(bool));
    for (size_t i = 0;
         !wb_converter_failed(converter) && (tensor = wb_model_tensor(self->model, i)); i++) {
        size_t earlier = WB_ABSENT;
        WB_THEN(reading, wb_index_add(&self->positions, after_root(self->family, tensor->name), i,
                                      &earlier, reading->err));
        if (earlier != WB_ABSENT)
            self->ambiguous[earlier] = true;
        WB_THEN(reading,
                wb_index_add(&self->roots, first_part(tensor->name), i, &earlier, reading->err));
    }
}

static void free_names(names *self) {
    wb_index_free(&self->positions);
    wb_index_free(&self->roots);
}

/* A file may be saved from the bare network and used under a head, or the reverse. */
static const wb_tensor *find_counterpart(const names *self, wb_str name) {
    const wb_tensor *same = wb_model_find(self->model, name);
    bool has_that_root = wb_index_find(&self->roots, first_part(name)) != WB_ABSENT;
    if (same || (!self->family && has_that_root))
        return same;
    size_t position =
        wb_index_find(&self->positions, self->family ? after_root(self->family, name) : name);
    if (position != WB_ABSENT && !self->ambiguous[position])
        return wb_model_tensor(self->model, position);
    return wb_model_find(self->model, after_root(self->family, name));
}

/* ---- Between the conventions ---------------------------------------------------------------- */

static void to_gguf_names(wb_converter *converter, const wb_model *model, const wb_model *settings,
                          bool interleaved, wb_model *to) {
    wb_arrangement all = {.how = {.scope = wb_scope_of_metadata(&converter->family, settings),
                                  .to = WB_GGUF,
                                  .interleaved = interleaved},
                          .lenient = true};
    wb_arrange(converter, model, &all);
    for (const wb_placed *placed = all.begin; placed != all.end; placed++)
        if (placed->match.rule ||
            !(placed->dropped || wb_is_buffer(&converter->family, placed->name)))
            add(converter, to, placed->name, placed->tensor);
}

static wb_str root_of(const wb_family *family, const wb_model *model) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        wb_str rest = wb_without_root(family, tensor->name);
        if (wb_str_starts_with(rest,
                               wb_reading_text(family->fields.reading,
                                               wb_field_text(family->fields, "layers", NULL))))
            return (wb_str){tensor->name.data, tensor->name.size - rest.size};
    }
    return wb_usual_root(family);
}

static void to_hf_names(wb_converter *converter, const wb_model *model, const wb_model *settings,
                        bool interleaved, const wb_model *like, wb_model *to) {
    const wb_family *family = &converter->family;
    wb_arrangement all = {.how = {.scope = wb_scope_of_metadata(family, settings),
                                  .to = WB_HF,
                                  .interleaved = interleaved},
                          .lenient = true};
    names known = {.model = like, .family = family};
    wb_str root = root_of(family, like);
    all.forms = wb_forms_of(converter, like, &all.how.scope);
    wb_arrange(converter, model, &all);
    index_names(converter, &known);
    for (const wb_placed *placed = all.begin; placed != all.end && !wb_converter_failed(converter);
         placed++) {
        wb_str name = wb_rooted_name(converter, placed, root);
        const wb_tensor *counterpart = placed->match.rule ? find_counterpart(&known, name) : NULL;
        if (placed->match.rule || !wb_is_generated(family, name))
            add(converter, to, counterpart ? counterpart->name : name, placed->tensor);
    }
    free_names(&known);
}

static bool find_family(wb_converter *converter, const wb_model *gguf, const wb_model *other) {
    const wb_model *described = gguf->description_path || !other->description_path ? gguf : NULL;
    if (!described) {
        wb_model *copy = wb_converter_model(converter, gguf);
        if (!copy)
            return false;
        copy->description = other->description;
        copy->description_path = other->description_path;
        described = copy;
    }
    return wb_family_of_metadata(&converter->reading, described, &converter->family);
}

static bool are_related(wb_converter *converter, const wb_model *gguf, const wb_model *hf) {
    return find_family(converter, gguf, hf) && wb_matches_any(&converter->family, hf);
}

/* ---- Within one convention ------------------------------------------------------------------ */

static const wb_model *within_gguf(wb_converter *converter, const wb_model *model,
                                   const wb_model *like) {
    bool styled = wb_model_lookup(model, WB_METADATA, wb_cstr(WB_ROPE_STYLE_KEY)) ||
                  wb_model_lookup(like, WB_METADATA, wb_cstr(WB_ROPE_STYLE_KEY));
    if (!styled || !wb_model_text(model, WB_ARCHITECTURE_KEY).size ||
        !find_family(converter, like, model))
        return model;
    bool wanted = wb_is_interleaved(converter, like);
    if (wb_is_interleaved(converter, model) == wanted)
        return model;
    wb_scope scope = wb_scope_of_metadata(&converter->family, model);
    wb_model *to = wb_converter_model(converter, model);
    const wb_tensor *tensor;
    for (size_t i = 0; to && (tensor = wb_model_tensor(model, i)); i++)
        add(converter, to, tensor->name, wb_reorder(converter, &scope, tensor, wanted));
    return to;
}

/* The settings of a model with Hugging Face's names, and its family; NULL if it has none that
 * llama.cpp would run. */
static const wb_model *try_settings(wb_converter *converter, const wb_model *model) {
    wb_reading *reading = &converter->reading;
    if (wb_converter_failed(converter))
        return NULL;
    wb_fields config = wb_fields_of_file(reading, model, "config.json");
    const wb_model *settings = NULL;
    if (wb_family_of_config(config, model, &converter->family))
        settings = wb_settings_of_config(converter,
                                         wb_family_text_config(&converter->family, config), NULL);
    if (reading->status != WB_ERR_MEMORY)
        reading->status = WB_OK;
    return settings;
}

/* Experts are stored apart or fused, and either way leads through GGUF's stack. */
static void change_forms(wb_converter *converter, const wb_model *rest, const wb_model *settings,
                         const wb_model *like, wb_model *to) {
    wb_arrangement all = {
        .how = {.scope = wb_scope_of_metadata(&converter->family, settings), .to = WB_GGUF},
        .lenient = true};
    wb_model *stacked = wb_converter_model(converter, NULL);
    wb_arrange(converter, rest, &all);
    for (const wb_placed *placed = all.begin; placed != all.end; placed++) {
        if (!placed->match.rule)
            add(converter, to, placed->name, placed->tensor);
        else if (placed->source_count == 1 && wb_rule_changes_values(placed->match.rule))
            add(converter, to, placed->sources[0]->name, placed->sources[0]);
        else
            add(converter, stacked, placed->name, placed->tensor);
    }
    if (!wb_converter_failed(converter))
        to_hf_names(converter, stacked, settings, false, like, to);
}

static const wb_model *within_hf(wb_converter *converter, const wb_model *model,
                                 const wb_model *like) {
    if (has_all_names(like, model))
        return model;
    const wb_model *settings = try_settings(converter, like);
    names known = {.model = like, .family = settings ? &converter->family : NULL};
    wb_model *to = wb_converter_model(converter, model),
             *rest = wb_converter_model(converter, NULL);
    const wb_tensor *tensor;
    index_names(converter, &known);
    for (size_t i = 0; !wb_converter_failed(converter) && (tensor = wb_model_tensor(model, i));
         i++) {
        const wb_tensor *counterpart = find_counterpart(&known, tensor->name);
        bool renames = counterpart && !wb_model_find(model, counterpart->name);
        add(converter, counterpart || !settings ? to : rest,
            renames ? counterpart->name : tensor->name, tensor);
    }
    free_names(&known);
    if (settings && !wb_converter_failed(converter))
        change_forms(converter, rest, settings, like, to);
    return wb_converter_failed(converter) || !has_all_names(model, to) ? to : model;
}

/* ---- The public calls ----------------------------------------------------------------------- */

static const wb_model *arrange_like(wb_converter *converter, const wb_model *model,
                                    const wb_model *like) {
    bool is_gguf = wb_has_gguf_names(model), wants_gguf = wb_has_gguf_names(like);
    if (is_gguf == wants_gguf)
        return (is_gguf ? within_gguf : within_hf)(converter, model, like);
    const wb_model *gguf = is_gguf ? model : like;
    if (!are_related(converter, gguf, is_gguf ? like : model))
        return model;
    wb_model *to = wb_converter_model(converter, model);
    bool interleaved = wb_is_interleaved(converter, gguf);
    if (to && is_gguf)
        to_hf_names(converter, model, gguf, interleaved, like, to);
    else if (to)
        to_gguf_names(converter, model, gguf, interleaved, to);
    return to;
}

wb_status wb_model_arrange_like(const wb_model *model, const wb_model *like, wb_model **out,
                                wb_error *err) {
    wb_converter converter;
    wb_converter_start(&converter, err);
    return wb_converter_end(&converter, arrange_like(&converter, model, like), out);
}

static bool has_head(const wb_family *family, const wb_scope *scope, const wb_model *hf) {
    wb_match head = wb_match_name(family, scope, WB_GGUF, wb_cstr(WB_HEAD), NULL);
    const wb_tensor *tensor;
    for (size_t i = 0; head.rule && (tensor = wb_model_tensor(hf, i)); i++)
        if (wb_str_equal(wb_without_root(family, tensor->name),
                         wb_spell_name(family, &head, WB_HF, 0, 0)))
            return true;
    return false;
}

/* Less the tensors that only its own runtime stores, and with a tied head if the other has one. */
static const wb_model *comparable(wb_converter *converter, const wb_model *model,
                                  const wb_model *other, const wb_model *gguf) {
    const wb_family *family = &converter->family;
    wb_scope scope = wb_scope_of_metadata(family, gguf);
    wb_model *to = wb_converter_model(converter, model);
    const wb_tensor *tensor, *embedding = wb_model_find(model, wb_cstr(WB_EMBEDDING));
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++) {
        bool own = model == gguf ? wb_is_generated(family, tensor->name)
                                 : wb_is_buffer(family, tensor->name) ||
                                       wb_dropped_part(family, &scope, tensor->name);
        if (!own)
            add(converter, to, tensor->name, tensor);
    }
    if (model == gguf && embedding && !wb_model_find(model, wb_cstr(WB_HEAD)) &&
        has_head(family, &scope, other))
        add(converter, to, wb_cstr(WB_HEAD), embedding);
    return to;
}

wb_status wb_model_line_up(const wb_model *a, const wb_model *b, wb_model **first,
                           wb_model **second, wb_error *err) {
    wb_converter converter;
    wb_converter_start(&converter, err);
    bool a_is_gguf = wb_has_gguf_names(a);
    const wb_model *gguf = a_is_gguf ? a : b, *hf = a_is_gguf ? b : a;
    if (a_is_gguf != wb_has_gguf_names(b) && are_related(&converter, gguf, hf)) {
        const wb_model *other = comparable(&converter, a, b, gguf);
        b = comparable(&converter, b, a, gguf);
        a = other;
    }
    if (!wb_converter_failed(&converter))
        b = arrange_like(&converter, b, a);
    if (!wb_converter_failed(&converter) && !wb_report_check(converter.report, err))
        *first = wb_model_retain(a);
    return wb_converter_end(&converter, b, second);
}
