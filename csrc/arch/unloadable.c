/* llama.cpp refuses a model that lacks a tensor, and one that has a tensor too many. */
#include "arch/naming.h"
#include "arch/prediction.h"
#include "arch/settings.h"
#include "base/text.h"

static bool is_absent(const wb_family *family, const wb_model *model, const wb_match *match,
                      wb_str *name) {
    for (size_t i = 0; i < match->rule->counts[WB_GGUF]; i++) {
        *name = wb_spell_name(family, match, WB_GGUF, i, 0);
        if (!wb_model_find(model, *name))
            return true;
    }
    return false;
}

static bool lacks_for_rule(const wb_family *family, const wb_scope *scope,
                           const wb_tensor_rule *rule, wb_str *name) {
    const wb_json *optional = wb_field(rule->fields, "optional");
    if ((optional && wb_is_true(wb_evaluate(scope, optional).json)) ||
        !wb_rule_applies(rule, scope))
        return false;
    bool has_leaf = wb_str_ends_with(rule->patterns[WB_GGUF][0], "*");
    wb_match weight = {rule, scope->layer, wb_cstr(has_leaf ? "weight" : "")};
    wb_match bias = {rule, scope->layer, wb_cstr("bias")};
    return is_absent(family, scope->tensors, &weight, name) ||
           (has_leaf && wb_json_is_text(wb_field(rule->fields, "bias"), "required") &&
            is_absent(family, scope->tensors, &bias, name));
}

static bool find_missing(const wb_family *family, wb_scope scope, uint32_t layers, wb_str *name) {
    /* Every layer has a tensor, so the model's count bounds a count that the file only claims. */
    for (; scope.layer < layers && scope.layer <= wb_model_count(scope.tensors); scope.layer++)
        for (const wb_tensor_rule *rule = family->rules; rule < family->rules + family->rule_count;
             rule++)
            if ((rule->in_layer || scope.layer == 0) && lacks_for_rule(family, &scope, rule, name))
                return true;
    return false;
}

/* A name that no rule has may be one that llama.cpp knows and the description does not. */
static bool find_extra(const wb_family *family, const wb_scope *scope, uint32_t layers,
                       wb_str *name) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(scope->tensors, i)); i++) {
        wb_match match = wb_match_name(family, scope, WB_GGUF, tensor->name, NULL);
        bool unwanted_bias =
            wb_str_is(match.leaf, "bias") && match.rule && !wb_field(match.rule->fields, "bias");
        *name = tensor->name;
        if (unwanted_bias || (match.rule && match.layer >= layers))
            return true;
    }
    return false;
}

static void note(const wb_family *family, const wb_model *model, wb_report *report) {
    wb_scope scope = wb_scope_of_metadata(family, model);
    const char *key = wb_reading_printf(family->fields.reading, "%sblock_count", scope.prefix);
    uint32_t layers = wb_field_count(scope.fields, key, WB_REQUIRED);
    wb_str name;
    bool missing = find_missing(family, scope, wb_main_layers(&scope), &name);
    const char *term =
        wb_config_terms(family, &(wb_json){.type = WB_JSON_STRING, .text = wb_cstr("block_count")});
    if (missing || find_extra(family, &scope, layers, &name))
        wb_report_add(report, WB_NOTE_LOSS,
                      "llama.cpp will not run the result: with %s = %u, its %s %s tensor '%.*s'",
                      term, layers, family->architecture, missing ? "needs" : "has no place for",
                      WB_SHOW(name));
}

wb_status wb_note_unloadable(const wb_model *model, wb_report *report, wb_error *err) {
    wb_converter converter;
    wb_converter_start(&converter, &(wb_error){0}); /* odd metadata is no reason to stop a copy */
    if (wb_has_gguf_names(model) &&
        wb_family_of_metadata(&converter.reading, model, &converter.family) &&
        !wb_missing_setting(&converter, model))
        note(&converter.family, model, report);
    return wb_converter_end(&converter, NULL, NULL) == WB_ERR_MEMORY ? wb_fail_memory(err) : WB_OK;
}
