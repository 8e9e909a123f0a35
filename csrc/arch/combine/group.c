#include "arch/combine/group.h"

#include "arch/match.h"
#include "arch/misfits.h"
#include "arch/roles.h"
#include "arch/settings.h"
#include "base/text.h"
#include "weightbox_private.h"

enum { MOST_NAMED = 4 };

static bool is_matrix_of(const wb_tensor *tensor, const char *role) {
    wb_role found = wb_role_of(tensor->name);
    return wb_str_is(found.name, role) && wb_str_is(found.parameter, "weight") &&
           tensor->form.ndim == 2;
}

static const wb_tensor *find_matrix(const wb_model *model, const char *role) {
    const wb_tensor *tensor;
    for (size_t i = 0; (tensor = wb_model_tensor(model, i)); i++)
        if (is_matrix_of(tensor, role))
            return tensor;
    return NULL;
}

/* ---- Arranging ------------------------------------------------------------------------------ */

/* A config that cannot be read only means that no buffers are known. */
static void find_family(wb_group *group) {
    wb_reading *reading = &group->converter.reading;
    wb_family *family = &group->converter.family;
    for (size_t i = 0; i < group->count && !family->name && !wb_reading_check(reading); i++) {
        const wb_model *model = group->members[i].model;
        if (wb_has_gguf_names(model))
            wb_family_of_metadata(reading, model, family);
        else
            wb_family_of_config(wb_stored_file(reading, model, "config.json"), model, family);
        if (reading->status != WB_ERR_MEMORY)
            reading->status = WB_OK;
    }
}

/* Such as a vision tower, which has no place among a GGUF's names. */
static void note_dropped(wb_group *group, const wb_member *member) {
    const wb_family *family = &group->converter.family;
    const wb_model *lead = group->lead->model;
    if (!family->name || !wb_has_gguf_names(lead) || wb_has_gguf_names(member->model))
        return;
    wb_scope scope = wb_scope_of_metadata(family, lead);
    const char *part = NULL;
    const wb_tensor *tensor;
    for (size_t i = 0; !part && (tensor = wb_model_tensor(member->model, i)); i++)
        part = wb_dropped_part(family, &scope, tensor->name);
    if (part)
        wb_report_add(group->converter.report, WB_NOTE_LOSS,
                      "the result leaves out %s of %s, which %s lacks", part, member->label,
                      group->lead->label);
}

static void arrange(wb_group *group, wb_member *member) {
    wb_converter *converter = &group->converter;
    wb_reading *reading = &converter->reading;
    wb_model *unpacked = NULL, *arranged = NULL;
    WB_THEN(reading, wb_model_refuse_rotated(member->model, reading->err));
    WB_THEN(reading, wb_model_unpack(member->model, &unpacked, reading->err));
    member->arranged = wb_converter_keep(converter, unpacked);
    if (member != group->lead) {
        WB_THEN(reading,
                wb_model_arrange_like(unpacked, group->lead->arranged, &arranged, reading->err));
        member->arranged = wb_converter_keep(converter, arranged);
        note_dropped(group, member);
    }
    if (member->arranged)
        member->embedding = find_matrix(member->arranged, "token_embd");
}

/* ---- Heads ---------------------------------------------------------------------------------- */

const wb_tensor *wb_group_tensor(const wb_group *group, const wb_member *member, wb_str name) {
    const wb_tensor *tensor = wb_model_find(member->arranged, name);
    return !tensor && group->head.size && wb_str_equal(name, group->head) ? member->embedding
                                                                          : tensor;
}

static bool is_tied(wb_group *group, const wb_member *member) {
    const wb_tensor *head = wb_group_tensor(group, member, group->head);
    return wb_converter_same(&group->converter, head, member->embedding);
}

/* One whose config unties the head has lost it, and its embedding is no substitute. */
static bool has_head_or_tie(wb_group *group, const wb_member *member, wb_str head) {
    if (!member->embedding || wb_model_find(member->arranged, head))
        return member->embedding != NULL;
    wb_fields config = wb_stored_file(&group->converter.reading, member->model, "config.json");
    return !wb_json_is(wb_field(config, "tie_word_embeddings"), WB_JSON_FALSE);
}

static void find_head(wb_group *group) {
    const wb_tensor *head = NULL;
    for (size_t i = 0; i < group->count && !head; i++)
        head = find_matrix(group->members[i].arranged, "output");
    /* One that did not take GGUF's name has no place in that family's GGUF. */
    if (!head || (wb_has_gguf_names(group->lead->arranged) && !wb_str_is(head->name, WB_HEAD)))
        return;
    for (size_t i = 0; i < group->count; i++)
        if (!has_head_or_tie(group, &group->members[i], head->name))
            return;
    group->head = head->name;
    if (!is_tied(group, group->lead))
        return;
    for (const wb_member *next = group->members; next < group->members + group->count; next++)
        group->unties = group->unties || (next != group->lead && !is_tied(group, next));
    group->stays_tied = !group->unties;
}

/* ---- Refusing ------------------------------------------------------------------------------- */

bool wb_group_is_constant(const wb_group *group, wb_str name) {
    const wb_family *family = &group->converter.family;
    return family->name && (wb_is_buffer(family, name) || wb_is_generated(family, name));
}

typedef struct misfits {
    wb_buffer text;
    size_t count;
} misfits;

static void compare(misfits *found, wb_str name, const wb_tensor *first, const wb_tensor *second) {
    if (first && second && wb_form_same_shape(&first->form, &second->form))
        return;
    if (found->count++ >= MOST_NAMED)
        return;
    wb_buffer_printf(&found->text, "%s'%.*s' is ", found->text.size ? "; " : "", WB_SHOW(name));
    if (first && second)
        wb_buffer_printf(&found->text, "%s in the first and %s in the second",
                         wb_form_shape_text(&first->form).text,
                         wb_form_shape_text(&second->form).text);
    else
        wb_buffer_printf(&found->text, "only in the %s", first ? "first" : "second");
}

static void refuse_misfits(wb_group *group, const wb_member *member) {
    const wb_member *lead = group->lead;
    const wb_tensor *tensor;
    misfits found = {0};
    for (size_t i = 0; (tensor = wb_model_tensor(lead->arranged, i)); i++)
        if (!wb_group_is_constant(group, tensor->name))
            compare(&found, tensor->name, tensor, wb_group_tensor(group, member, tensor->name));
    for (size_t i = 0; (tensor = wb_model_tensor(member->arranged, i)); i++)
        if (!wb_model_find(lead->arranged, tensor->name) &&
            !wb_group_is_constant(group, tensor->name))
            compare(&found, tensor->name, wb_group_tensor(group, lead, tensor->name), tensor);
    if (found.count > MOST_NAMED)
        wb_buffer_printf(&found.text, "; and %zu more", found.count - MOST_NAMED);
    if (found.count)
        wb_reading_fail(&group->converter.reading, WB_ERR_DATA, "%s and %s do not line up: %s",
                        lead->label, member->label, wb_buffer_str(&found.text).data);
    wb_buffer_free(&found.text);
}

void wb_group_line_up(wb_group *group) {
    wb_converter *converter = &group->converter;
    wb_member *lead = group->members + (group->lead - group->members);
    find_family(group);
    arrange(group, lead);
    for (wb_member *next = group->members; next < group->members + group->count; next++)
        if (next != lead)
            arrange(group, next);
    if (!wb_converter_failed(converter))
        find_head(group);
    for (size_t i = 0; i < group->count && !wb_converter_failed(converter); i++)
        refuse_misfits(group, &group->members[i]);
}
