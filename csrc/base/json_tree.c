/* Looking into a JSON tree, and building one. */
#include "base/json.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/text.h"

bool wb_json_is_text(const wb_json *value, const char *text) {
    return wb_json_is(value, WB_JSON_STRING) && wb_str_is(value->text, text);
}

bool wb_json_is_integer(const wb_json *value) {
    if (!wb_json_is(value, WB_JSON_NUMBER))
        return false;
    for (size_t i = 0; i < value->text.size; i++)
        if (!strchr("-0123456789", value->text.data[i]))
            return false;
    return true;
}

bool wb_json_to_u64(const wb_json *value, uint64_t *out) {
    return wb_json_is(value, WB_JSON_NUMBER) && wb_str_to_u64(value->text, out);
}

const wb_json *wb_json_find(const wb_json *object, wb_str key) {
    if (!wb_json_is(object, WB_JSON_OBJECT))
        return NULL;
    WB_JSON_EACH(member, object) {
        if (wb_str_equal(member->key, key))
            return member;
    }
    return NULL;
}

const wb_json *wb_json_get(const wb_json *object, const char *key) {
    return wb_json_find(object, wb_cstr(key));
}

const wb_json *wb_json_at(const wb_json *array, size_t index) {
    const wb_json *item = wb_json_is(array, WB_JSON_ARRAY) ? array->first : NULL;
    for (; item && index; index--)
        item = item->next;
    return item;
}

static int by_key(const void *a, const void *b) {
    return wb_str_compare((*(const wb_json *const *)a)->key, (*(const wb_json *const *)b)->key);
}

static void sort_members(const wb_json *object, const wb_json **sorted) {
    size_t count = 0;
    WB_JSON_EACH(member, object) {
        sorted[count++] = member;
    }
    qsort(sorted, count, sizeof(const wb_json *), by_key);
}

/* Without memory to sort in, it searches, which is slow but right. */
static bool same_in_any_order(const wb_json *a, const wb_json *b) {
    const wb_json **sorted = calloc(b->count, sizeof(const wb_json *));
    const wb_json *member = a->first;
    if (sorted)
        sort_members(b, sorted);
    for (; member; member = member->next) {
        const wb_json **found =
            sorted ? bsearch(&member, sorted, b->count, sizeof(const wb_json *), by_key) : NULL;
        if (!wb_json_equal(member, found ? *found : wb_json_find(b, member->key)))
            break;
    }
    free(sorted);
    return !member;
}

static bool same_keys_in_order(const wb_json *a, const wb_json *b) {
    const wb_json *beside = b->first;
    WB_JSON_EACH(member, a) {
        if (!wb_str_equal(member->key, beside->key))
            return false;
        beside = beside->next;
    }
    return true;
}

static bool same_children(const wb_json *a, const wb_json *b) {
    if (a->type == WB_JSON_OBJECT && !same_keys_in_order(a, b))
        return same_in_any_order(a, b);
    const wb_json *beside = b->first;
    WB_JSON_EACH(child, a) {
        if (!wb_json_equal(child, beside))
            return false;
        beside = beside->next;
    }
    return true;
}

bool wb_json_equal(const wb_json *a, const wb_json *b) {
    double x, y;
    if (!a || !b)
        return a == b;
    if (a->type != b->type || a->count != b->count)
        return false;
    if (a->type != WB_JSON_STRING && a->type != WB_JSON_NUMBER)
        return same_children(a, b);
    return wb_str_equal(a->text, b->text) ||
           (wb_json_to_double(a, &x) && wb_json_to_double(b, &y) && x == y);
}

wb_json *wb_json_new(wb_arena *arena, wb_json_type type) {
    wb_json *value = wb_arena_alloc(arena, 1, sizeof *value);
    if (value)
        value->type = type;
    return value;
}

static wb_json *with_text(wb_arena *arena, wb_json_type type, wb_str text) {
    wb_json *value = arena->failed ? NULL : wb_json_new(arena, type);
    if (value)
        value->text = text;
    return value;
}

wb_json *wb_json_string(wb_arena *arena, wb_str text) {
    return with_text(arena, WB_JSON_STRING, text);
}

wb_json *wb_json_integer(wb_arena *arena, int64_t number) {
    return with_text(arena, WB_JSON_NUMBER, wb_cstr(wb_arena_printf(arena, "%" PRId64, number)));
}

wb_json *wb_json_real(wb_arena *arena, double number) {
    wb_buffer digits = {0};
    wb_json_put_number(&digits, number, false);
    arena->failed |= digits.failed;
    wb_str text = wb_cstr(wb_arena_copy(arena, wb_buffer_str(&digits)));
    wb_buffer_free(&digits);
    return with_text(arena, WB_JSON_NUMBER, text);
}

wb_json *wb_json_bool(wb_arena *arena, bool truth) {
    return wb_json_new(arena, truth ? WB_JSON_TRUE : WB_JSON_FALSE);
}

void wb_json_add(wb_arena *arena, wb_json *object, wb_str key, const wb_json *value) {
    wb_json *member = object && value ? wb_json_new(arena, value->type) : NULL;
    if (!member)
        return;
    *member = *value;
    member->key = key;
    member->next = NULL;
    if (object->first)
        object->last->next = member;
    else
        object->first = member;
    object->last = member;
    object->count++;
}

void wb_json_append(wb_arena *arena, wb_json *array, const wb_json *value) {
    wb_json_add(arena, array, wb_cstr(""), value);
}

void wb_json_set(wb_arena *arena, wb_json *object, const char *key, const wb_json *value) {
    wb_json *member = (wb_json *)wb_json_get(object, key);
    if (!member || !value) {
        wb_json_add(arena, object, wb_cstr(key), value);
        return;
    }
    wb_json replacement = *value;
    replacement.key = member->key;
    replacement.next = member->next;
    *member = replacement;
}

void wb_json_remove(wb_json *object, const char *key) {
    const wb_json *member = wb_json_get(object, key);
    if (!member)
        return;
    wb_json *before = NULL;
    for (wb_json *next = object->first; next != member; next = next->next)
        before = next;
    if (before)
        before->next = member->next;
    else
        object->first = member->next;
    if (object->last == member)
        object->last = before;
    object->count--;
}

wb_json *wb_json_copy(wb_arena *arena, const wb_json *container) {
    wb_json *copy = wb_json_new(arena, container ? container->type : WB_JSON_OBJECT);
    for (const wb_json *child = container ? container->first : NULL; child; child = child->next)
        wb_json_add(arena, copy, child->key, child);
    return copy;
}
