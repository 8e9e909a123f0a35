#include "lineage/against.h"

#include "base/bytes.h"
#include "base/text.h"
#include "lineage/delta.h"

/* Longer endings are not tried, so that a name full of dots does not take quadratic time. */
enum { LONGEST_ENDING = 512 };

typedef struct stem_link {
    size_t stored, next; /* a position in the state; and the next link, or WB_ABSENT */
} stem_link;

/* ---- Names ---------------------------------------------------------------------------------- */

/* Older checkpoints call a norm's weight and bias gamma and beta. */
static char strip_role(wb_str *name) {
    static const char *const suffixes[] = {".weight", ".gamma", ".bias", ".beta"};
    for (size_t i = 0; i < WB_COUNT(suffixes); i++) {
        if (wb_str_ends_with(*name, suffixes[i])) {
            name->size -= strlen(suffixes[i]);
            return i < 2 ? 'w' : 'b';
        }
    }
    return 0;
}

/* Drops the first part of a stem. Adding a task's head to a model often puts such a part before
 * every other name. */
static bool shorten(wb_str *stem) {
    if (stem->size > LONGEST_ENDING)
        *stem = wb_str_after(*stem, stem->size - LONGEST_ENDING);
    size_t dot = wb_str_find(*stem, ".");
    if (dot == SIZE_MAX)
        return false;
    *stem = wb_str_after(*stem, dot + 1);
    return true;
}

/* ---- The index ------------------------------------------------------------------------------ */

static stem_link *link_at(const wb_stems *stems, size_t position) {
    return position == WB_ABSENT ? NULL : (stem_link *)stems->links.data + position;
}

static wb_status add_link(wb_stems *stems, wb_index *index, wb_str key, wb_error *err) {
    size_t position = stems->links.size / sizeof(stem_link), first;
    stem_link *added = wb_buffer_grow(&stems->links, sizeof *added);
    if (!added)
        return wb_fail_memory(err);
    WB_TRY(wb_index_add(index, key, position, &first, err));
    stem_link *head = link_at(stems, first);
    *added = (stem_link){stems->seen, head ? head->next : WB_ABSENT};
    if (head)
        head->next = position;
    return WB_OK;
}

static wb_status catch_up(wb_stems *stems, const wb_state *state, wb_error *err) {
    for (const wb_stored *next; (next = wb_state_stored(state, stems->seen)); stems->seen++) {
        if (wb_delta_depth(next->tensor))
            continue;
        wb_str stem = next->tensor->name;
        strip_role(&stem);
        WB_TRY(add_link(stems, &stems->whole, stem, err));
        while (shorten(&stem))
            WB_TRY(add_link(stems, &stems->endings, stem, err));
    }
    return WB_OK;
}

void wb_stems_free(wb_stems *stems) {
    wb_index_free(&stems->whole);
    wb_index_free(&stems->endings);
    wb_buffer_free(&stems->links);
}

/* ---- Choosing ------------------------------------------------------------------------------- */

typedef struct search {
    const wb_stems *stems;
    const wb_state *state;
    wb_str name;
    char role;
    const wb_form *form;
    const wb_stored *newest_namesake, *oldest;
} search;

static bool lines_up(const wb_form *earlier, const wb_form *form) {
    wb_form grown = *earlier;
    grown.shape[0] = form->shape[0];
    return wb_form_is_storable(earlier) && wb_form_equal(&grown, form);
}

static void consider(search *self, const wb_stored *candidate) {
    wb_str name = candidate->tensor->name, stem = name;
    if (strip_role(&stem) != self->role || !lines_up(&candidate->tensor->form, self->form))
        return;
    if (!self->oldest || candidate < self->oldest)
        self->oldest = candidate;
    if (wb_str_equal(name, self->name) &&
        (!self->newest_namesake || candidate > self->newest_namesake))
        self->newest_namesake = candidate;
}

static void consider_chain(search *self, const wb_index *index, wb_str key) {
    const stem_link *next = link_at(self->stems, wb_index_find(index, key));
    for (; next; next = link_at(self->stems, next->next))
        consider(self, wb_state_stored(self->state, next->stored));
}

wb_status wb_choose_against(wb_stems *stems, const wb_state *state, wb_str name,
                            const wb_form *form, const wb_stored **out, wb_error *err) {
    const wb_slot *slot = wb_state_find(state, name);
    const wb_stored *own = slot ? wb_state_stored(state, slot->stored) : NULL;
    if (own && lines_up(&own->tensor->form, form) &&
        wb_delta_depth(own->tensor) < WB_MAX_DELTA_CHAIN) {
        *out = own;
        return WB_OK;
    }
    WB_TRY(catch_up(stems, state, err));
    wb_str stem = name;
    char role = strip_role(&stem);
    search self = {.stems = stems, .state = state, .name = name, .role = role, .form = form};
    consider_chain(&self, &stems->endings, stem);
    do
        consider_chain(&self, &stems->whole, stem);
    while (shorten(&stem));
    *out = self.newest_namesake ? self.newest_namesake : self.oldest;
    return WB_OK;
}
