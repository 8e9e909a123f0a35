/* JSON as a flat list of nodes, which a language without JSON of its own turns into its values. */
#include <math.h>
#include <stdlib.h>

#include "base/json.h"
#include "base/text.h"
#include "model/value.h"
#include "weightbox_private.h"

/* The nodes and their text lie in one allocation. */
typedef struct filler {
    wb_json_node *next;
    char *text;
} filler;

static void measure(const wb_json *value, size_t *count, size_t *text_size) {
    *count += 1;
    *text_size += value->key.size + (value->type == WB_JSON_STRING ? value->text.size : 0);
    WB_JSON_EACH(child, value)
    measure(child, count, text_size);
}

static wb_str copy_text(filler *self, wb_str text) {
    wb_str copy = {self->text, text.size};
    if (text.size)
        memcpy(self->text, text.data, text.size);
    self->text += text.size;
    return copy;
}

static bool to_integer(wb_str digits, wb_value *out) {
    bool negative = wb_str_starts_with(digits, "-");
    uint64_t size;
    if (!wb_str_to_u64(wb_str_after(digits, negative), &size) ||
        size > (uint64_t)INT64_MAX + negative)
        return false;
    *out = (wb_value){.type = WB_TYPE_I64, .bits = negative ? 0 - size : size};
    return true;
}

static wb_status to_number(const wb_json *number, wb_value *out, wb_error *err) {
    double real;
    if (to_integer(number->text, out))
        return WB_OK;
    if (!wb_json_to_double(number, &real))
        return wb_fail(err, WB_ERR_FORMAT, "the JSON has a number of %zu digits, which is too long",
                       number->text.size);
    *out = wb_value_from_float(WB_TYPE_F64, real);
    return WB_OK;
}

static wb_status fill(filler *self, const wb_json *value, wb_error *err) {
    wb_json_node *node = self->next++;
    *node = (wb_json_node){.kind = WB_NODE_VALUE, .key = copy_text(self, value->key)};
    switch (value->type) {
    case WB_JSON_NULL:
        node->kind = WB_NODE_NULL;
        return WB_OK;
    case WB_JSON_FALSE:
    case WB_JSON_TRUE:
        node->value = wb_value_from_int(WB_TYPE_BOOL, value->type == WB_JSON_TRUE);
        return WB_OK;
    case WB_JSON_NUMBER:
        return to_number(value, &node->value, err);
    case WB_JSON_STRING:
        node->value = wb_value_from_text(WB_TYPE_STRING, copy_text(self, value->text));
        return WB_OK;
    default:
        node->kind = value->type == WB_JSON_ARRAY ? WB_NODE_ARRAY : WB_NODE_OBJECT;
        node->count = value->count;
        WB_JSON_EACH(child, value)
        WB_TRY(fill(self, child, err));
        return WB_OK;
    }
}

static wb_status flatten(const wb_json *root, wb_json_node **out, wb_error *err) {
    size_t count = 0, text_size = 0;
    measure(root, &count, &text_size);
    wb_json_node *nodes = malloc(count * sizeof *nodes + text_size);
    if (!nodes)
        return wb_fail_memory(err);
    wb_status status = fill(&(filler){nodes, (char *)(nodes + count)}, root, err);
    if (status)
        free(nodes);
    else
        *out = nodes;
    return status;
}

wb_status wb_json_decode(wb_str text, wb_json_node **out, wb_error *err) {
    wb_arena arena = {0};
    const wb_json *root;
    wb_status status = wb_json_load(text, &arena, &root, err);
    if (!status)
        status = flatten(root, out, err);
    wb_arena_free(&arena);
    return status;
}

typedef struct builder {
    const wb_json_node *next, *end;
    wb_arena arena;
} builder;

static wb_status require_utf8(wb_str text, wb_error *err) {
    if (wb_utf8_valid(text))
        return WB_OK;
    return wb_fail(err, WB_ERR_ARGUMENT, "JSON cannot hold '%.*s', which is not UTF-8",
                   WB_SHOW(text));
}

static wb_status build_value(builder *self, const wb_value *value, wb_json **out, wb_error *err) {
    int64_t whole;
    double real;
    if (value->type == WB_TYPE_STRING) {
        WB_TRY(require_utf8(value->data, err));
        *out = wb_json_string(&self->arena, value->data);
    } else if (value->type == WB_TYPE_BOOL) {
        *out = wb_json_bool(&self->arena, value->bits != 0);
    } else if (wb_value_to_int(value, &whole)) {
        *out = wb_json_integer(&self->arena, whole);
    } else if (wb_type_is_float(value->type) && wb_value_to_float(value, &real) && isfinite(real)) {
        *out = wb_json_real(&self->arena, real);
    } else {
        return wb_fail(err, WB_ERR_ARGUMENT,
                       "JSON holds only text, bools and finite numbers: not NaN or infinity");
    }
    return WB_OK;
}

static wb_status build(builder *self, int depth, wb_json **out, wb_error *err) {
    if (self->next == self->end)
        return wb_fail(err, WB_ERR_ARGUMENT, "the list of JSON nodes ends too early");
    const wb_json_node *node = self->next++;
    if (node->kind == WB_NODE_VALUE)
        return build_value(self, &node->value, out, err);
    if (node->kind == WB_NODE_NULL) {
        *out = wb_json_new(&self->arena, WB_JSON_NULL);
        return WB_OK;
    }
    if (depth == WB_JSON_MAX_DEPTH)
        return wb_fail(err, WB_ERR_ARGUMENT, "JSON nests at most %d levels", WB_JSON_MAX_DEPTH);
    bool is_object = node->kind == WB_NODE_OBJECT;
    *out = wb_json_new(&self->arena, is_object ? WB_JSON_OBJECT : WB_JSON_ARRAY);
    for (size_t i = 0; i < node->count; i++) {
        const wb_json_node *member = self->next;
        wb_json *child;
        WB_TRY(build(self, depth + 1, &child, err));
        if (is_object) {
            WB_TRY(require_utf8(member->key, err));
            wb_json_add(&self->arena, *out, member->key, child);
        } else {
            wb_json_append(&self->arena, *out, child);
        }
    }
    return WB_OK;
}

wb_status wb_json_encode(const wb_json_node *nodes, size_t count, bool indent, char **out,
                         wb_error *err) {
    builder self = {.next = nodes, .end = nodes + count};
    wb_buffer text = {0};
    wb_json *root;
    wb_status status = build(&self, 0, &root, err);
    if (!status) {
        wb_json_dump(&text, self.arena.failed ? NULL : root,
                     indent ? WB_JSON_FILE : WB_JSON_SPACED);
        wb_buffer_grow(&text, 1);
        status = wb_buffer_check(&text, err);
    }
    wb_arena_free(&self.arena);
    if (status)
        wb_buffer_free(&text);
    else
        *out = text.data;
    return status;
}
