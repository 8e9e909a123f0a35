/* The chooser that follows the caller: globs over names, or a choice for each tensor. */
#include "write/rules.h"

#include "base/text.h"
#include "model/renaming.h"
#include "model/report.h"
#include "write/choose.h"

/* A name with brackets in it still matches itself. */
bool wb_rule_matches(const wb_rule *rule, wb_str name) {
    return wb_str_equal(rule->pattern, name) || wb_glob_match(rule->pattern, name);
}

/* A rule may know a tensor by a name that it had before it was renamed. */
static bool matches_any_name(const wb_rule *rule, const wb_model *model, wb_str name) {
    const wb_former *former = wb_model_former(model, name);
    for (size_t i = 0; former && i < former->source_count; i++)
        if (wb_rule_matches(rule, former->sources[i]->name))
            return true;
    return wb_rule_matches(rule, name);
}

/* What an encoding's name, WB_SKIP or NULL asks for. */
static wb_status read_wish(const wb_choices *choices, const char *name, wb_choice *out,
                           wb_error *err) {
    *out = (wb_choice){.decided = true, .skipped = wb_str_is(wb_cstr(name), WB_SKIP)};
    return out->skipped ? WB_OK : wb_choices_find_encoding(choices, name, &out->encoding, err);
}

static void grant(wb_choice *choice, const wb_choice *wish) {
    wb_decide(choice, wish->encoding);
    choice->skipped = wish->skipped;
}

static wb_status follow_rule(wb_choices *choices, const wb_rule *rule, wb_error *err) {
    wb_choice wish;
    bool matched = false;
    WB_TRY(read_wish(choices, rule->encoding, &wish, err));
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        if ((matched && choice->decided) ||
            !matches_any_name(rule, choices->model, choice->tensor->name))
            continue;
        matched = true;
        if (!choice->decided)
            grant(choice, &wish);
    }
    if (!matched)
        wb_report_add(choices->report, WB_NOTE_FALLBACK,
                      "the encoding rule '%.*s' matches no tensor", WB_SHOW(rule->pattern));
    return WB_OK;
}

static wb_status follow_list(wb_choices *choices, const char *const *names, wb_error *err) {
    for (wb_choice *choice = choices->begin; choice < choices->end; choice++) {
        wb_choice wish;
        WB_TRY(read_wish(choices, names[choice - choices->begin], &wish, err));
        grant(choice, &wish);
    }
    return WB_OK;
}

wb_status wb_choose_by_rules(wb_choices *choices, wb_error *err) {
    const wb_write_options *options = choices->options;
    if (options->choices)
        return follow_list(choices, options->choices, err);
    for (size_t i = 0; i < options->rule_count; i++)
        WB_TRY(follow_rule(choices, &options->rules[i], err));
    return WB_OK;
}
