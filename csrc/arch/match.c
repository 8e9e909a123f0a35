#include "arch/match.h"

#include <inttypes.h>

#include "base/text.h"

#define EXPERT "{expert}"

static bool accept(wb_str *text, wb_str start) {
    bool found = text->size >= start.size && wb_str_equal((wb_str){text->data, start.size}, start);
    if (found)
        *text = wb_str_after(*text, start.size);
    return found;
}

/* Only as it would be written again: no leading zeros. */
static bool accept_number(wb_str *text, uint32_t *out) {
    size_t size = 0;
    uint64_t number;
    while (size < text->size && text->data[size] >= '0' && text->data[size] <= '9')
        size++;
    if (size > 9 || (size > 1 && text->data[0] == '0') ||
        !wb_str_to_u64((wb_str){text->data, size}, &number))
        return false;
    *out = (uint32_t)number;
    *text = wb_str_after(*text, size);
    return true;
}

wb_str wb_without_root(const wb_family *family, wb_str name) {
    wb_str shortest = name;
    WB_JSON_EACH(root, wb_field_list(family->fields, "roots", WB_JSON_STRING)) {
        wb_str rest = name;
        if (accept(&rest, root->text) && rest.size < shortest.size)
            shortest = rest;
    }
    return shortest;
}

wb_str wb_usual_root(const wb_family *family) {
    const wb_json *first = wb_field_list(family->fields, "roots", WB_JSON_STRING)->first;
    return first ? first->text : wb_cstr("");
}

static wb_str layers_of(const wb_family *family, wb_side side) {
    return side == WB_GGUF ? wb_cstr("blk") : wb_field_text(family->fields, "layers", NULL);
}

static bool accept_layer(const wb_family *family, wb_side side, wb_str *name, uint32_t *layer) {
    wb_str rest = *name, dot = wb_cstr(".");
    if (!accept(&rest, layers_of(family, side)) || !accept(&rest, dot) ||
        !accept_number(&rest, layer) || !accept(&rest, dot))
        return false;
    *name = rest;
    return true;
}

bool wb_layer_of(const wb_family *family, wb_side side, wb_str name, uint32_t *layer) {
    return accept_layer(family, side, &name, layer);
}

static bool fits_pattern(wb_str pattern, wb_str name, wb_str *leaf) {
    size_t brace = wb_str_find(pattern, EXPERT);
    uint32_t expert;
    if (brace != SIZE_MAX) {
        if (!accept(&name, (wb_str){pattern.data, brace}) || !accept_number(&name, &expert))
            return false;
        pattern = wb_str_after(pattern, brace + strlen(EXPERT));
    }
    *leaf = wb_cstr("");
    if (!wb_str_ends_with(pattern, "*"))
        return wb_str_equal(pattern, name);
    pattern.size--;
    if (!accept(&name, pattern))
        return false;
    *leaf = name;
    return wb_str_is(name, "weight") || wb_str_is(name, "bias");
}

static bool fits_rule(const wb_tensor_rule *rule, wb_side side, wb_str name, wb_str *leaf) {
    for (size_t i = 0; i < rule->counts[side]; i++)
        if (fits_pattern(rule->patterns[side][i], name, leaf))
            return true;
    return false;
}

bool wb_rule_applies(const wb_tensor_rule *rule, const wb_scope *settings) {
    const wb_json *when = wb_field(rule->fields, "when");
    return !when || wb_is_true(wb_evaluate(settings, when).json);
}

bool wb_rule_has_experts(const wb_tensor_rule *rule, size_t index) {
    return wb_str_find(rule->patterns[WB_HF][index], EXPERT) != SIZE_MAX;
}

static int preference(const wb_tensor_rule *rule, const wb_json *forms) {
    const wb_json *form = wb_field(rule->fields, "form");
    for (const wb_json *next = forms ? forms->first : NULL; form && next; next = next->next)
        if (wb_json_equal(next, form))
            return rule->is_variant ? 4 : 3;
    return rule->is_variant ? 0 : form ? 1 : 2;
}

wb_match wb_match_name(const wb_family *family, const wb_scope *settings, wb_side side, wb_str name,
                       const wb_json *forms) {
    wb_scope scope = *settings;
    bool in_layer = accept_layer(family, side, &name, &scope.layer);
    wb_match best = {0};
    for (size_t i = 0; i < family->rule_count; i++) {
        wb_match next = {.rule = &family->rules[i], .layer = scope.layer};
        if (next.rule->in_layer != in_layer || !fits_rule(next.rule, side, name, &next.leaf))
            continue;
        bool better = !best.rule || preference(next.rule, forms) > preference(best.rule, forms);
        if (better && wb_rule_applies(next.rule, &scope))
            best = next;
    }
    return best;
}

wb_str wb_spell_name(const wb_family *family, const wb_match *match, wb_side side, size_t index,
                     uint64_t expert) {
    wb_str pattern = match->rule->patterns[side][index];
    size_t brace = wb_str_find(pattern, EXPERT);
    wb_buffer name = {0};
    if (match->rule->in_layer) {
        wb_buffer_put_str(&name, layers_of(family, side));
        wb_buffer_printf(&name, ".%" PRIu32 ".", match->layer);
    }
    if (brace != SIZE_MAX) {
        wb_buffer_printf(&name, "%.*s%" PRIu64, (int)brace, pattern.data, expert);
        pattern = wb_str_after(pattern, brace + strlen(EXPERT));
    }
    wb_buffer_put(&name, pattern.data, pattern.size - wb_str_ends_with(pattern, "*"));
    wb_buffer_put_str(&name, match->leaf);
    wb_reading *reading = family->fields.reading;
    reading->arena.failed |= name.failed;
    const char *text = wb_reading_text(reading, wb_buffer_str(&name));
    wb_buffer_free(&name);
    return wb_cstr(text);
}

bool wb_is_buffer(const wb_family *family, wb_str name) {
    WB_JSON_EACH(glob, wb_field_list(family->fields, "buffers", WB_JSON_STRING)) {
        if (wb_glob_match(glob->text, name))
            return true;
    }
    return false;
}

const char *wb_dropped_part(const wb_family *family, const wb_scope *settings, wb_str name) {
    wb_reading *reading = family->fields.reading;
    wb_str inner = wb_without_root(family, name);
    const wb_json *drop = wb_field(family->fields, "drop");
    for (const wb_json *part = drop ? drop->first : NULL; part; part = part->next)
        if (wb_glob_match(part->key, name) || wb_glob_match(part->key, inner))
            return wb_reading_text(reading, part->text);
    const wb_json *extra = wb_field(family->fields, "extra_layers");
    uint32_t layer;
    if (!extra || !accept_layer(family, WB_HF, &inner, &layer))
        return NULL;
    const char *key = wb_reading_printf(reading, "%sblock_count", settings->prefix);
    bool beyond = layer >= wb_field_count(settings->fields, key, INT32_MAX);
    return beyond ? wb_reading_text(reading, extra->text) : NULL;
}

bool wb_matches_any(const wb_family *family, const wb_model *model) {
    wb_scope scope = wb_scope_of_metadata(family, model);
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (wb_match_name(family, &scope, WB_HF, wb_without_root(family, tensor->name), NULL).rule)
            return true;
    return false;
}
