/* Combining models: what becomes of each tensor. */
#include "arch/combine/combine.h"

#include "arch/tokenizer/files.h"
#include "base/text.h"
#include "compute/update.h"
#include "hash/hash.h"
#include "model/renaming.h"
#include "model/stream.h"
#include "model/ties.h"

typedef struct combining {
    wb_group *group;
    const wb_formula *formula;
    const wb_run *run;
    bool keeps_equal;
    const wb_tensor **row; /* each member's tensor of one name */
    const wb_tensor *lead; /* and the lead's among them */
    wb_ties ties;          /* of the lead's tensors so far */
    wb_model *result;
} combining;

/* ---- Tensors that need no arithmetic -------------------------------------------------------- */

/* Each checkout of a history maps the base anew. */
static bool lie_in_one_place(const wb_tensor *a, const wb_tensor *b) {
    const wb_source *x = a->streams[WB_STREAM_DATA], *y = b->streams[WB_STREAM_DATA];
    return a->has_crc && b->has_crc && a->crc == b->crc && wb_form_equal(&a->form, &b->form) &&
           x->file && y->file && x->file_offset == y->file_offset &&
           strcmp(x->file->path, y->file->path) == 0;
}

static bool is_stored(const wb_tensor *tensor) {
    for (int stream = 0; stream < WB_STREAM_COUNT; stream++)
        if (tensor->streams[stream] && !tensor->streams[stream]->data)
            return false;
    return true;
}

static wb_status compute_and_compare(const wb_tensor *a, const wb_tensor *b, const wb_pass *pass,
                                     bool *same, wb_error *err) {
    WB_TRY(wb_tensor_prepare(a, pass, err));
    WB_TRY(wb_tensor_prepare(b, pass, err));
    return wb_tensor_same_bytes(a, b, pass->run, same, err);
}

/* Unless it `must_know`, it computes nothing, and lazy tensors pass for different. */
static wb_status are_equal(const combining *self, bool must_know, bool *same, wb_error *err) {
    *same = true;
    for (size_t i = 0; i < self->group->count && *same; i++) {
        const wb_tensor *a = self->lead, *b = self->row[i];
        if (wb_tensor_same_storage(a, b) || lie_in_one_place(a, b))
            continue;
        *same = false;
        if (is_stored(a) && is_stored(b)) {
            WB_TRY(wb_tensor_same_bytes(a, b, self->run, same, err));
        } else if (must_know) {
            wb_turn turn = {0};
            wb_status status =
                compute_and_compare(a, b, &(wb_pass){self->run, false, &turn}, same, err);
            wb_turn_end(&turn);
            WB_TRY(status);
        }
    }
    return WB_OK;
}

/* The first of the row that f32 arithmetic does not suit, or NULL. */
static const wb_tensor *find_unsuited(const combining *self) {
    for (size_t i = 0; i < self->group->count; i++) {
        const wb_encoding *encoding = self->row[i]->form.encoding;
        if (!wb_encoding_holds_weights(encoding) || encoding->id == WB_F64)
            return self->row[i];
    }
    return NULL;
}

/* A lone integer is a counter, such as that of a batch norm. More are indices or codes. */
static wb_status carry(const combining *self, const wb_tensor *unsuited, wb_error *err) {
    const wb_encoding *encoding = unsuited->form.encoding;
    bool same;
    WB_TRY(are_equal(self, true, &same, err));
    if (same && (self->keeps_equal || encoding->id != WB_F64))
        return WB_OK;
    if (encoding->kind == WB_KIND_INTEGER && unsuited->size == 1) {
        wb_report_about(self->group->converter.report, WB_NOTE_LOSS, self->lead->name,
                        "is an integer that differs between the models: the result has that of %s",
                        self->group->lead->label);
        return WB_OK;
    }
    return wb_fail(err, WB_ERR_DATA,
                   "tensor '%.*s' is %s, which cannot be combined in f32%s: leave it out of each "
                   "model, or convert it",
                   WB_SHOW(self->lead->name), encoding->name,
                   same ? "" : ", and differs between the models");
}

/* The earlier result that this one is tied to, because its tensors are in every member; or NULL. */
static const wb_tensor *find_twin(const combining *self) {
    const wb_group *group = self->group;
    const wb_tensor *twin = wb_ties_find(&self->ties, self->lead);
    for (size_t i = 0; twin && i < group->count; i++)
        if (!wb_tensor_same_storage(self->row[i],
                                    wb_group_tensor(group, &group->members[i], twin->name)))
            return NULL;
    return twin ? wb_model_find(self->result, twin->name) : NULL;
}

/* ---- Arithmetic ----------------------------------------------------------------------------- */

/* What a write measures the change from, or NULL. */
static const wb_tensor *values_before(const combining *self, const wb_tensor *base) {
    for (size_t i = 0; i < self->group->count && !base && self->keeps_equal; i++)
        base = self->row[i]->unadapted;
    return base ? wb_tensor_exact(base) : NULL;
}

/* Each tensor has draws of its own, and so has each model, whose number is added later. */
static uint64_t seed_for(uint64_t seed, wb_str name) {
    return seed * 0xD1342543DE82EF95u ^ (uint64_t)wb_crc32c(0, name.data, name.size) << 32;
}

/* The mean of two LoRAs' factors is not the mean of their updates. */
static wb_status refuse_factor(wb_str name, wb_error *err) {
    static const char *const patterns[] = {"*lora_[AaBb]", "*lora_[AaBb].*",
                                           "*lora_embedding_[AB]*", "*lora[._]down.*"};
    for (size_t i = 0; i < WB_COUNT(patterns); i++)
        if (wb_glob_match(wb_cstr(patterns[i]), name))
            return wb_fail(err, WB_ERR_DATA,
                           "tensor '%.*s' is a factor of an adapter: append each adapter to a "
                           "history of its base, and combine those generations",
                           WB_SHOW(name));
    return WB_OK;
}

static wb_status compute(const combining *self, wb_str name, wb_tensor **out, wb_error *err) {
    const wb_group *group = self->group;
    const wb_tensor *base = group->count > group->model_count ? self->row[group->count - 1] : NULL;
    wb_formula formula = *self->formula;
    wb_tensor *exact;
    WB_TRY(refuse_factor(name, err));
    formula.seed = seed_for(formula.seed, name);
    for (size_t i = 0; i < group->count; i++)
        WB_TRY(wb_tensor_require_values(self->row[i], err));
    WB_TRY(wb_tensor_combine(name, self->row, group->model_count, base, &formula, &exact, err));
    wb_status status =
        wb_tensor_show_rounded(exact, self->lead, values_before(self, base), out, err);
    wb_tensor_release(exact);
    return status;
}

static wb_status combine_row(combining *self, wb_str name, wb_tensor **out, wb_error *err) {
    const wb_group *group = self->group;
    self->lead = wb_group_tensor(group, group->lead, name);
    if (wb_group_is_constant(group, name))
        return wb_tensor_rename(self->lead, name, out, err);
    for (size_t i = 0; i < group->count; i++)
        self->row[i] = wb_group_tensor(group, &group->members[i], name);
    const wb_tensor *twin = find_twin(self), *unsuited = find_unsuited(self);
    bool same = false;
    if (twin)
        return wb_tensor_rename(twin, name, out, err);
    WB_TRY(wb_ties_add(&self->ties, self->lead, err));
    if (unsuited)
        WB_TRY(carry(self, unsuited, err));
    else if (self->keeps_equal)
        WB_TRY(are_equal(self, false, &same, err));
    if (unsuited || same)
        return wb_tensor_rename(self->lead, name, out, err);
    return compute(self, name, out, err);
}

/* ---- The model ------------------------------------------------------------------------------ */

/* A tied head may come before the embedding, so that is made first. */
static wb_status add_tensors(combining *self, const wb_tensor *embedding, wb_error *err) {
    const wb_group *group = self->group;
    const wb_model *lead = group->lead->arranged;
    const wb_tensor *tensor;
    wb_tensor *next;
    for (size_t i = 0; (tensor = wb_model_tensor(lead, i)); i++) {
        bool is_shared =
            tensor == group->lead->embedding || wb_str_equal(tensor->name, group->head);
        if (embedding && is_shared)
            WB_TRY(wb_tensor_rename(embedding, tensor->name, &next, err));
        else
            WB_TRY(combine_row(self, tensor->name, &next, err));
        WB_TRY(wb_model_adopt(self->result, next, err));
    }
    if (!group->unties || wb_model_find(lead, group->head))
        return WB_OK;
    WB_TRY(combine_row(self, group->head, &next, err));
    return wb_model_adopt(self->result, next, err);
}

wb_model *wb_group_combine(wb_group *group, const wb_method *method, const wb_formula *formula,
                           const wb_run *run) {
    wb_reading *reading = &group->converter.reading;
    combining self = {group, formula, run,
                      .keeps_equal = wb_method_keeps_equal(method, formula, group->model_count)};
    wb_tensor *embedding = NULL;
    wb_group_line_up(group);
    self.result = wb_group_settings(group);
    self.row = (const wb_tensor **)wb_arena_alloc(&reading->arena, group->count, sizeof *self.row);
    if (group->stays_tied)
        WB_THEN(reading,
                combine_row(&self, group->lead->embedding->name, &embedding, reading->err));
    WB_THEN(reading, add_tensors(&self, embedding, reading->err));
    wb_tensor_release(embedding);
    wb_ties_free(&self.ties);
    if (wb_converter_failed(&group->converter))
        return NULL;
    /* It is not the lead's file, so neither that path nor that history goes with it. */
    self.result->origin = self.result->whole = NULL;
    self.result->is_checkout = true;
    return self.result;
}

static bool is_label_of_encodings(wb_str key) {
    return wb_str_is(key, "general.file_type") || wb_str_starts_with(key, "quantize.imatrix.");
}

static void drop_untrue_labels(wb_reading *reading, const wb_model *lead, wb_model *result) {
    const wb_tensor *tensor;
    bool is_reencoded = false;
    for (size_t i = 0; (tensor = wb_model_tensor(lead, i)); i++)
        is_reencoded |= wb_model_tensor(result, i)->form.encoding != tensor->form.encoding;
    if (is_reencoded)
        wb_remove_entries(reading, result, WB_METADATA, is_label_of_encodings);
}

static wb_status check_base(const wb_method *method, const wb_model *base, size_t count,
                            wb_error *err) {
    if (method->needs_base && !base)
        return wb_fail_hint(err, WB_ERR_ARGUMENT, WB_HINT("base", NULL),
                            "%s works on what each model changed: give the model that they were "
                            "tuned from as",
                            method->name);
    if (base && method->is_spherical && count != 1)
        return wb_fail(err, WB_ERR_ARGUMENT, "slerp takes two models, or a base and one model");
    if (base && !method->needs_base && !method->is_spherical)
        return wb_fail_hint(err, WB_ERR_ARGUMENT, WB_HINT("method", "task_arithmetic"),
                            "%s takes no base: to add the models' changes to it, pass",
                            method->name);
    return WB_OK;
}

static wb_member member_of(wb_reading *reading, const wb_model *model, const char *number) {
    const char *path = wb_model_path(model);
    bool is_the_file = path && !model->is_checkout;
    return (wb_member){model, .label = is_the_file ? path
                                       : path ? wb_reading_printf(reading, "%s (%s)", number, path)
                                              : number};
}

/* SLERP's base is the first of its two models. */
static void fill_group(wb_group *group, const wb_model *const *models, size_t count,
                       const wb_method *method, const wb_model *base) {
    wb_reading *reading = &group->converter.reading;
    size_t first = base && method->is_spherical;
    group->count = count + (base != NULL);
    group->model_count = count + first;
    group->before = base;
    group->members = wb_arena_alloc(&reading->arena, group->count, sizeof *group->members);
    if (!group->members)
        return;
    group->lead = &group->members[first];
    for (size_t i = 0; i < count; i++)
        group->members[first + i] =
            member_of(reading, models[i], wb_reading_printf(reading, "model %zu", i + 1));
    if (base)
        group->members[first ? 0 : count] = member_of(reading, base, "the base");
}

wb_status wb_combine(const wb_model *const *models, size_t count, const wb_combine_options *options,
                     wb_model **out, wb_error *err) {
    static const wb_combine_options defaults;
    const wb_method *method;
    options = options ? options : &defaults;
    WB_TRY(wb_method_find(options->method, &method, err));
    WB_TRY(check_base(method, options->base, count, err));
    for (size_t i = 0; i < count; i++)
        WB_TRY(wb_model_fetch_files(models[i], err));
    if (options->base)
        WB_TRY(wb_model_fetch_files(options->base, err));
    wb_group group = {0};
    wb_reading *reading = &group.converter.reading;
    wb_formula formula;
    wb_model *result = NULL;
    wb_converter_start(&group.converter, err);
    fill_group(&group, models, count, method, options->base);
    WB_THEN(reading,
            wb_method_formula(method, options, group.model_count, &reading->arena, &formula, err));
    if (!wb_converter_failed(&group.converter))
        result = wb_group_combine(&group, method, &formula, &options->run);
    if (result)
        drop_untrue_labels(reading, group.lead->arranged, result);
    WB_THEN(reading, wb_model_add_remarks(result, group.converter.report, err));
    return wb_converter_end(&group.converter, result, out);
}
