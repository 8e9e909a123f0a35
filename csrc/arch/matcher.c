#include "arch/matcher.h"

#include <stdlib.h>

#include "arch/match.h"
#include "base/bytes.h"
#include "base/text.h"
#include "weightbox_private.h"

/* ---- Roots ---------------------------------------------------------------------------------- */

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

static bool may_drop_root(const wb_names *self, wb_str name) {
    wb_str root = first_part(name);
    return self->family || !self->usual_roots_only || wb_str_is(root, "model") ||
           wb_str_is(root, "transformer") || wb_str_equal(root, self->model_type);
}

/* A file may be saved from the bare network and used under a head, or the reverse. */
static const wb_tensor *find_with_any_root(const wb_names *self, wb_str name) {
    const wb_tensor *same = wb_model_find(self->model, name);
    bool has_that_root = wb_index_find(&self->roots, first_part(name)) != WB_ABSENT;
    if (same || (!self->family && has_that_root))
        return same;
    wb_str rest = after_root(self->family, name);
    size_t position = wb_index_find(&self->positions, self->family ? rest : name);
    if (position != WB_ABSENT && !self->ambiguous[position])
        return wb_model_tensor(self->model, position);
    return may_drop_root(self, name) ? wb_model_find(self->model, rest) : NULL;
}

/* ---- Renamings ------------------------------------------------------------------------------ */

enum { LONGEST_NAME = 512 }; /* that transformers could have renamed */

typedef struct spelling {
    char text[2 * LONGEST_NAME];
    size_t size;
} spelling;

/* Replaces the first occurrence of the rule's key with its text, and says whether there was one. */
static bool substitute(spelling *name, const wb_json *rule) {
    char *at = memmem(name->text, name->size, rule->key.data, rule->key.size);
    if (!at || name->size + rule->text.size > sizeof name->text)
        return false;
    size_t after = name->size - (size_t)(at - name->text) - rule->key.size;
    memmove(at + rule->text.size, at + rule->key.size, after);
    memcpy(at, rule->text.data, rule->text.size);
    name->size += rule->text.size - rule->key.size;
    return true;
}

/* In the table, ^ and $ stand for the two ends of a name. */
static const wb_tensor *find_renamed(const wb_names *self, const wb_json *renaming, wb_str name) {
    spelling stored = {.text = "^", .size = name.size + 2};
    memcpy(stored.text + 1, name.data, name.size);
    stored.text[name.size + 1] = '$';
    bool changed = false;
    WB_JSON_EACH(rule, renaming) {
        changed |= substitute(&stored, rule);
    }
    return changed ? find_with_any_root(self, (wb_str){stored.text + 1, stored.size - 2}) : NULL;
}

const wb_tensor *wb_names_find(const wb_names *self, wb_str name) {
    if (!self->renamings || !name.size)
        return wb_model_find(self->model, name);
    const wb_tensor *found = find_with_any_root(self, name);
    const wb_json *next = name.size <= LONGEST_NAME ? self->renamings->first : NULL;
    for (; next && !found; next = next->next)
        found = find_renamed(self, next, name);
    return found;
}

/* ---- Starting ------------------------------------------------------------------------------- */

static void index_tensor(wb_names *self, size_t position) {
    wb_reading *reading = self->reading;
    wb_str name = wb_model_tensor(self->model, position)->name;
    size_t earlier = WB_ABSENT;
    WB_THEN(reading, wb_index_add(&self->positions, after_root(self->family, name), position,
                                  &earlier, reading->err));
    if (earlier != WB_ABSENT)
        self->ambiguous[earlier] = true;
    WB_THEN(reading,
            wb_index_add(&self->roots, first_part(name), position, &earlier, reading->err));
}

void wb_names_start(wb_names *self) {
    wb_reading *reading = self->reading;
    size_t count = wb_model_count(self->model);
    const wb_json *table = NULL;
    self->ambiguous = wb_arena_alloc(&reading->arena, count + 1, sizeof(bool));
    for (size_t i = 0; i < count && wb_reading_check(reading) == WB_OK; i++)
        index_tensor(self, i);
    if (self->usual_roots_only) {
        const wb_json *type =
            wb_field(wb_fields_of_file(reading, self->model, "config.json"), "model_type");
        self->model_type = wb_json_is(type, WB_JSON_STRING) ? type->text : wb_cstr("");
    }
    WB_THEN(reading,
            wb_json_parse(wb_cstr(wb_model_types()), &reading->arena, &table, reading->err));
    self->renamings = wb_json_get(table, "renamings");
}

void wb_names_end(wb_names *self) {
    wb_index_free(&self->positions);
    wb_index_free(&self->roots);
}

/* ---- The public calls ----------------------------------------------------------------------- */

struct wb_matcher {
    wb_reading reading;
    wb_names names;
};

wb_status wb_matcher_new(const wb_model *model, bool usual_roots_only, wb_matcher **out,
                         wb_error *err) {
    wb_matcher *self = calloc(1, sizeof *self);
    if (!self)
        return wb_fail_memory(err);
    self->reading.err = err;
    self->names = (wb_names){.reading = &self->reading,
                             .model = wb_model_retain(model),
                             .usual_roots_only = usual_roots_only};
    wb_names_start(&self->names);
    wb_status status = wb_reading_check(&self->reading);
    if (status)
        wb_matcher_free(self);
    else
        *out = self;
    return status;
}

const wb_tensor *wb_matcher_find(const wb_matcher *matcher, wb_str name) {
    return wb_names_find(&matcher->names, name);
}

void wb_matcher_free(wb_matcher *matcher) {
    if (!matcher)
        return;
    wb_names_end(&matcher->names);
    wb_model_release((wb_model *)matcher->names.model);
    wb_arena_free(&matcher->reading.arena);
    free(matcher);
}
