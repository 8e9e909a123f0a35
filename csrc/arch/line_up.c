/* Finding the same weight in two models: with or without a root, under GGUF's names or Hugging
 * Face's, fused or stacked. */
#include "arch/matcher.h"
#include "arch/misfits.h"
#include "arch/naming.h"
#include "arch/roles.h"
#include "arch/settings.h"
#include "base/text.h"
#include "weightbox_private.h"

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

static const wb_tensor *embedding_of(const wb_model *model) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (wb_role_group_of(tensor->name) == WB_GROUP_EMBEDDING)
            return tensor;
    return NULL;
}

/* Such a head is part of the model, even where llama.cpp has no place for it. */
static bool is_untied_head(wb_converter *converter, const wb_model *model,
                           const wb_tensor *tensor) {
    if (wb_role_group_of(tensor->name) != WB_GROUP_HEAD)
        return false;
    const wb_tensor *embedding = embedding_of(model);
    return !embedding || !wb_converter_same(converter, tensor, embedding);
}

/* ---- Between the conventions ---------------------------------------------------------------- */

static void to_gguf_names(wb_converter *converter, const wb_model *model, const wb_model *settings,
                          bool interleaved, wb_model *to) {
    wb_arrangement all = {.how = {.scope = wb_scope_of_metadata(&converter->family, settings),
                                  .to = WB_GGUF,
                                  .interleaved = interleaved},
                          .lenient = true};
    wb_arrange(converter, model, &all);
    for (const wb_placed *placed = all.begin; placed != all.end; placed++) {
        if (placed->match.rule && !wb_model_find(to, placed->name))
            wb_add_placed(converter, to, placed->name, placed, NULL);
        else if (placed->dropped ? is_untied_head(converter, model, placed->tensor)
                                 : !wb_is_buffer(&converter->family, placed->name))
            add(converter, to, placed->name, placed->tensor);
    }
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
    wb_names known = {.reading = &converter->reading, .model = like, .family = family};
    wb_str root = root_of(family, like);
    all.forms = wb_forms_of(converter, like, &all.how.scope);
    wb_arrange(converter, model, &all);
    wb_names_start(&known);
    for (const wb_placed *placed = all.begin; placed != all.end && !wb_converter_failed(converter);
         placed++) {
        wb_str name = wb_rooted_name(converter, placed, root);
        const wb_tensor *counterpart = placed->match.rule ? wb_names_find(&known, name) : NULL;
        if (placed->match.rule || !wb_is_generated(family, name))
            add(converter, to, counterpart ? counterpart->name : name, placed->tensor);
    }
    wb_names_end(&known);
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
    if (!find_family(converter, gguf, hf))
        return false;
    /* Some rules hold only with certain settings, which are the GGUF's. */
    wb_model *with_settings = wb_converter_model(converter, gguf);
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(hf, i)); i++)
        add(converter, with_settings, tensor->name, tensor);
    return !wb_converter_failed(converter) && wb_matches_any(&converter->family, with_settings);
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
                                 const wb_model *like, bool usual_roots_only) {
    if (has_all_names(like, model))
        return model;
    const wb_model *settings = try_settings(converter, like);
    wb_names known = {.reading = &converter->reading,
                      .model = like,
                      .family = settings ? &converter->family : NULL,
                      .usual_roots_only = usual_roots_only};
    wb_model *to = wb_converter_model(converter, model),
             *rest = wb_converter_model(converter, NULL);
    const wb_tensor *tensor;
    wb_names_start(&known);
    for (size_t i = 0; !wb_converter_failed(converter) && (tensor = wb_model_tensor(model, i));
         i++) {
        const wb_tensor *counterpart = wb_names_find(&known, tensor->name);
        bool renames = counterpart && !wb_model_find(model, counterpart->name);
        add(converter, counterpart || !settings ? to : rest,
            renames ? counterpart->name : tensor->name, tensor);
    }
    wb_names_end(&known);
    if (settings && !wb_converter_failed(converter))
        change_forms(converter, rest, settings, like, to);
    return wb_converter_failed(converter) || !has_all_names(model, to) ? to : model;
}

/* ---- The public calls ----------------------------------------------------------------------- */

static const wb_model *arrange_like(wb_converter *converter, const wb_model *model,
                                    const wb_model *like) {
    bool is_gguf = wb_has_gguf_names(model), wants_gguf = wb_has_gguf_names(like);
    if (is_gguf == wants_gguf)
        return is_gguf ? within_gguf(converter, model, like)
                       : within_hf(converter, model, like, false);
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
        if (!own || is_untied_head(converter, model, tensor))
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

/* ---- New values for a part of a model ------------------------------------------------------- */

static bool takes_from(const wb_placed *placed, const wb_model *part) {
    for (size_t i = 0; i < placed->source_count; i++)
        if (wb_model_find(part, placed->sources[i]->name))
            return true;
    return false;
}

/* llama.cpp needs f32 wherever a GGUF has it for a norm, a bias or a router. */
static const wb_tensor *as_wide_as(wb_converter *converter, const wb_tensor *tensor,
                                   const wb_tensor *before) {
    bool was_f32 = before && before->form.encoding->id == WB_F32;
    return was_f32 ? wb_converter_widen(converter, tensor) : tensor;
}

/* A stack is made anew from all of its experts, so the model's own join those that are given. */
static const wb_model *part_onto_gguf(wb_converter *converter, const wb_model *part,
                                      const wb_model *model) {
    const wb_family *family = &converter->family;
    bool interleaved = wb_is_interleaved(converter, model);
    wb_model *own = wb_converter_model(converter, NULL), *all = wb_converter_copy(converter, part);
    wb_model *to = wb_converter_model(converter, NULL);
    if (wb_converter_failed(converter))
        return part;
    WB_THEN(&converter->reading, wb_model_refuse_rotated(model, converter->reading.err));
    to_hf_names(converter, model, model, interleaved, part, own);
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(own, i)); i++)
        if (!wb_model_find(part, tensor->name))
            add(converter, all, tensor->name, tensor);
    wb_arrangement joined = {.how = {.scope = wb_scope_of_metadata(family, model),
                                     .to = WB_GGUF,
                                     .interleaved = interleaved}};
    wb_arrange(converter, all, &joined);
    for (const wb_placed *placed = joined.begin; placed != joined.end; placed++) {
        bool is_given = placed->match.rule
                            ? takes_from(placed, part)
                            : wb_model_find(part, placed->name) && !placed->dropped &&
                                  !wb_is_buffer(family, placed->name);
        if (is_given)
            add(converter, to, placed->name,
                as_wide_as(converter, placed->tensor, wb_model_find(model, placed->name)));
    }
    return to;
}

/* A state dict lists a tied head, which the model does not store. */
static const wb_model *without_tied_head(wb_converter *converter, const wb_model *part,
                                         const wb_model *model) {
    wb_model *to = wb_converter_model(converter, NULL);
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(part, i)); i++) {
        bool is_tied = wb_role_group_of(tensor->name) == WB_GROUP_HEAD &&
                       !wb_model_find(model, tensor->name) &&
                       !is_untied_head(converter, part, tensor);
        if (!is_tied)
            add(converter, to, tensor->name, tensor);
    }
    return to;
}

static const wb_model *arrange_part(wb_converter *converter, const wb_model *part,
                                    const wb_model *model) {
    if (has_all_names(model, part) || wb_has_gguf_names(part))
        return part;
    if (!wb_has_gguf_names(model))
        part = within_hf(converter, part, model, true);
    else if (are_related(converter, model, part))
        part = part_onto_gguf(converter, part, model);
    return wb_converter_failed(converter) ? part : without_tied_head(converter, part, model);
}

wb_status wb_model_arrange_part(const wb_model *part, const wb_model *model, wb_model **out,
                                wb_error *err) {
    wb_converter converter;
    wb_converter_start(&converter, err);
    return wb_converter_end(&converter, arrange_part(&converter, part, model), out);
}
