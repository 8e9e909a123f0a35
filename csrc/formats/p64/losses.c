/* What is lost on the way into P64 or out of it, in as few notes as will say it. */
#include <math.h>

#include "base/text.h"
#include "formats/p64/plan.h"

enum { LIST_SIZE = 2000 };

/* Names for one note: as many as fit, and a count of the rest. */
typedef struct name_list {
    wb_buffer text;
    size_t count, unlisted;
} name_list;

static void list_name(name_list *list, wb_str name) {
    if (list->text.size < LIST_SIZE)
        wb_buffer_printf(&list->text, "%s%.*s", list->count ? ", " : "", WB_SHOW(name));
    else
        list->unlisted++;
    list->count++;
}

static wb_status note_list(name_list *list, const char *lead, wb_report *report, wb_error *err) {
    if (list->unlisted)
        wb_buffer_printf(&list->text, " and %zu more", list->unlisted);
    wb_status status = wb_buffer_check(&list->text, err);
    if (status == WB_OK && list->count)
        wb_report_add(report, WB_NOTE_LOSS, "%s: %s", lead, list->text.data);
    wb_buffer_free(&list->text);
    return status;
}

/* These describe the container that the model came in, not the model. P64 has neither. */
static bool is_packaging(const wb_p64_plan *plan, wb_str key) {
    return !plan->settings.original &&
           (wb_str_is(key, "format") || wb_str_is(key, "general.alignment"));
}

static wb_status note_metadata(const wb_p64_plan *plan, wb_report *report, wb_error *err) {
    const wb_model *model = plan->model;
    name_list lost = {0};
    for (size_t i = 0; i < wb_model_entry_count(model, WB_METADATA); i++) {
        wb_str key;
        const wb_value *value = wb_model_entry(model, WB_METADATA, i, &key);
        if (!is_packaging(plan, key) && !wb_p64_hparams_hold(&plan->hparams, model, key, value) &&
            !wb_p64_tokenizer_holds(model, plan->settings.revision, key))
            list_name(&lost, key);
    }
    if (wb_model_has_unpermuted_rows(model))
        wb_report_hint(report, WB_NOTE_LOSS, WB_HINT("names", "gguf"),
                       "hk.rope_style is neox, which P64 cannot record, so its readers will take "
                       "the rows of q and k in the wrong order: convert with");
    return note_list(&lost, "P64 has no place for these metadata keys", report, err);
}

static void note_extension(const wb_p64_plan *plan, wb_report *report) {
    wb_p64_hparams stated = wb_p64_stated_hparams(plan->model);
    if (plan->settings.revision == 1 && wb_p64_needs_extension(&stated))
        wb_report_hint(report, WB_NOTE_LOSS, WB_HINT("revision", "2"),
                       "the model's expert, state-space or per-layer embedding settings need an "
                       "extension record, which the P64 specification lacks: to write one, pass");
}

/* Asks the reader's own search which of the names it would find again. */
static wb_status note_hashed_names(const wb_p64_plan *plan, wb_report *report, wb_error *err) {
    size_t count = plan->header.count;
    wb_arena arena = {0};
    wb_p64_entry *read_back = wb_arena_alloc(&arena, count + 1, sizeof *read_back);
    if (!read_back)
        return wb_fail_memory(err);
    memcpy(read_back, plan->entries, count * sizeof *read_back);
    wb_status status = wb_p64_recover_names(read_back, count, plan->layers, &arena, err);
    name_list lost = {0};
    for (size_t i = 0; i < count && status == WB_OK; i++)
        if (!wb_str_equal(read_back[i].name, plan->entries[i].name))
            list_name(&lost, plan->entries[i].name);
    wb_arena_free(&arena);
    WB_TRY(status);
    return note_list(&lost, "revision 2 keeps only the hashes of these tensor names", report, err);
}

static void note_idle_option(const wb_p64_plan *plan, const char *option, const wb_encoding *chosen,
                             const char *targets, wb_report *report) {
    if (!chosen)
        return;
    for (size_t i = 0; i < plan->header.count; i++)
        if (plan->entries[i].dtype == chosen->p64)
            return;
    wb_report_add(report, WB_NOTE_FALLBACK,
                  "%s='%s' changed nothing, as it found no %s to convert: pick tensors by name "
                  "with encoding",
                  option, chosen->name, targets);
}

wb_status wb_p64_note_losses(const wb_p64_plan *plan, wb_report *report, wb_error *err) {
    WB_TRY(note_metadata(plan, report, err));
    note_extension(plan, report);
    note_idle_option(plan, "ffn", plan->settings.ffn, "gate, up or down projection", report);
    note_idle_option(plan, "layout", plan->settings.layout, "q4_k matrix", report);
    if (plan->profile == WB_P64_GGUF && plan->settings.revision == 2)
        return note_hashed_names(plan, report, err);
    return WB_OK;
}

/* Upstream gives the FFN norm's role to several norms, depending on which ones a layer has. */
static bool role_follows_from_name(const wb_p64_entry *entry, wb_role_finder *find_role) {
    return entry->role == WB_P64_NO_ROLE ||
           entry->role == wb_p64_place_of_gguf_name(entry->name).role ||
           entry->role == wb_p64_place_of_any_name(entry->name, find_role).role ||
           (entry->role == WB_P64_FFN_NORM && wb_str_find(entry->name, "norm") != SIZE_MAX);
}

/* A table of zeros says nothing, and other writers' sines differ in the last bits. */
static bool manifold_is_custom(const wb_p64_file *file, wb_str usual) {
    wb_str table = {file->bytes.data + file->header.manifold, usual.size};
    for (size_t at = 0; at < usual.size; at += sizeof(float))
        if (at % WB_P64_RECORD < WB_P64_AXES * sizeof(float) &&
            fabsf(wb_load_f32(table.data + at) - wb_load_f32(usual.data + at)) > 1e-6F)
            return !wb_p64_all_zero(table);
    return false;
}

static wb_status note_manifold(const wb_p64_file *file, wb_report *report, wb_error *err) {
    wb_buffer usual = {0};
    wb_p64_put_manifold(&usual, file->layers);
    wb_status status = wb_buffer_check(&usual, err);
    if (status == WB_OK && manifold_is_custom(file, wb_buffer_str(&usual)))
        wb_report_add(report, WB_NOTE_LOSS,
                      "only P64 can keep the manifold table, whose values here do not follow from "
                      "the layer count");
    wb_buffer_free(&usual);
    return status;
}

wb_status wb_p64_note_left_behind(const wb_model *origin, wb_role_finder *find_role,
                                  wb_report *report, wb_error *err) {
    const wb_p64_file *file = wb_p64_file_of(origin);
    WB_TRY(note_manifold(file, report, err));
    name_list lost = {0};
    for (size_t i = 0; i < file->header.count; i++)
        if (!role_follows_from_name(&file->entries[i], find_role))
            list_name(&lost, file->entries[i].name);
    return note_list(&lost, "only P64 can keep these tensors' roles, which their names do not give",
                     report, err);
}
