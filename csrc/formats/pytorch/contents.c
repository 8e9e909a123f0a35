#include "formats/pytorch/contents.h"

#include <inttypes.h>

#include "base/json.h"
#include "base/text.h"
#include "model/value.h"

/* A pickle stores an object once however often it is used, so a small one can stand for a tree of
 * any size. Each visit is charged to a budget, and so is each byte of a name or a value. */
enum { MAX_DEPTH = 64, BASE_BUDGET = 4 << 20, BUDGET_PER_BYTE = 16, VISIT_COST = 16 };

typedef struct walk {
    wb_model *model;
    wb_torch_contents *found;
    wb_buffer name, scratch;
    const wb_object *path[MAX_DEPTH]; /* the containers around the current object */
    size_t depth;
    uint64_t budget;
    wb_error *err;
} walk;

static wb_status spend(walk *self, uint64_t cost) {
    if (cost > self->budget)
        return wb_fail(self->err, WB_ERR_FORMAT,
                       "the pickle shares its objects so often that it expands past the limit of "
                       "%d MiB and %d times its size",
                       BASE_BUDGET >> 20, BUDGET_PER_BYTE);
    self->budget -= cost;
    return WB_OK;
}

/* Makes the text last as long as the model. */
static wb_status keep(walk *self, const wb_buffer *text, wb_str *out) {
    WB_TRY(wb_buffer_check(text, self->err));
    WB_TRY(spend(self, text->size));
    *out = (wb_str){wb_arena_copy(&self->model->arena, wb_buffer_str(text)), text->size};
    return out->data ? WB_OK : wb_fail_memory(self->err);
}

/* An object that no container holds has no name of its own. */
static wb_status keep_name(walk *self, const char *alone, wb_str *out) {
    *out = wb_cstr(alone);
    return self->depth ? keep(self, &self->name, out) : WB_OK;
}

static wb_status add_tensor(walk *self, const wb_object *object) {
    wb_torch_view *view = wb_buffer_grow(&self->found->views, sizeof *view);
    if (!view)
        return wb_fail_memory(self->err);
    WB_TRY(keep_name(self, "tensor", &view->name));
    if (wb_torch_view_parse(object, view, self->err)) {
        wb_error_prefix(self->err, "tensor '%.*s'", WB_SHOW(view->name));
        return self->err->status;
    }
    return spend(self, view->storage.size + sizeof *view / 2);
}

static wb_status add_value(walk *self, wb_value value) {
    wb_str key;
    WB_TRY(spend(self, value.data.size));
    WB_TRY(keep_name(self, "value", &key));
    return wb_model_link(self->model, WB_METADATA, key, value, self->err);
}

static void put_type_name(wb_buffer *out, const wb_object *object) {
    /* Its second argument is the class of a tensor, which says more than this function's name. */
    const wb_object *typed = wb_object_arguments(object, "torch._tensor", "_rebuild_from_type_v2");
    if (typed && typed->count > 1)
        object = typed->items[1];
    else if (object->kind == WB_OBJECT_CALL)
        object = object->items[0];
    if (object->kind == WB_OBJECT_GLOBAL)
        wb_buffer_printf(out, "%.*s.%.*s", WB_SHOW(object->items[0]->text),
                         WB_SHOW(object->items[1]->text));
    else if (object->kind == WB_OBJECT_PERSISTENT)
        wb_buffer_printf(out, "torch.Storage");
    else if (object->kind == WB_OBJECT_SET)
        wb_buffer_printf(out, "set");
    else if (object->kind == WB_OBJECT_LONG_INT)
        wb_buffer_printf(out, "int");
    else
        wb_buffer_printf(out, "object");
}

static wb_status add_foreign(walk *self, const wb_object *object) {
    wb_torch_foreign *foreign = wb_buffer_grow(&self->found->foreign, sizeof *foreign);
    if (!foreign)
        return wb_fail_memory(self->err);
    self->scratch.size = 0;
    put_type_name(&self->scratch, object);
    WB_TRY(keep(self, &self->scratch, &foreign->type));
    return keep_name(self, "object", &foreign->name);
}

static bool to_value(const wb_object *object, wb_value *out) {
    switch (object->kind) {
    case WB_OBJECT_NONE:
        *out = wb_value_from_text(WB_TYPE_JSON, wb_cstr("null"));
        return true;
    case WB_OBJECT_BOOL:
        *out = (wb_value){.type = WB_TYPE_BOOL, .bits = object->bits};
        return true;
    case WB_OBJECT_INT:
        *out = (wb_value){.type = WB_TYPE_I64, .bits = object->bits};
        return true;
    case WB_OBJECT_UINT:
        *out = (wb_value){.type = WB_TYPE_U64, .bits = object->bits};
        return true;
    case WB_OBJECT_FLOAT:
        *out = (wb_value){.type = WB_TYPE_F64, .bits = object->bits};
        return true;
    case WB_OBJECT_TEXT:
        *out = wb_value_from_text(WB_TYPE_STRING, object->text);
        return true;
    case WB_OBJECT_BYTES:
        *out = wb_value_from_text(WB_TYPE_BYTES, object->text);
        return true;
    default:
        return false;
    }
}

/* Protocol 2 has no opcode for bytes. It calls _codecs.encode(text, "latin1"), in which each
 * character is one byte. */
static bool to_bytes(const wb_object *object, wb_buffer *out) {
    const wb_object *call = wb_object_arguments(object, "_codecs", "encode");
    if (!call || call->count != 2 || call->items[0]->kind != WB_OBJECT_TEXT ||
        call->items[1]->kind != WB_OBJECT_TEXT || !wb_str_is(call->items[1]->text, "latin1"))
        return false;
    for (wb_str text = call->items[0]->text; text.size;) {
        uint32_t character;
        size_t size = wb_utf8_next(text, &character);
        if (!size || character > UINT8_MAX)
            return false;
        wb_buffer_put_uint(out, character, 1);
        text = wb_str_after(text, size);
    }
    return true;
}

static wb_status add_leaf(walk *self, const wb_object *object) {
    wb_value value;
    if (to_value(object, &value))
        return add_value(self, value);
    if (wb_torch_is_tensor(object))
        return add_tensor(self, object);
    self->scratch.size = 0;
    if (!to_bytes(object, &self->scratch)) {
        WB_TRY(spend(self, self->scratch.size));
        return add_foreign(self, object);
    }
    wb_str bytes;
    WB_TRY(keep(self, &self->scratch, &bytes));
    return add_value(self, wb_value_from_text(WB_TYPE_BYTES, bytes));
}

/* Whether the items are numbers, bools or text, and all of one type. */
static bool is_array(const wb_object *sequence, wb_type *item_type) {
    wb_value first;
    if (!sequence->count || !to_value(sequence->items[0], &first) || first.type == WB_TYPE_JSON ||
        first.type == WB_TYPE_BYTES)
        return false;
    *item_type = first.type;
    for (size_t i = 1; i < sequence->count; i++)
        if (sequence->items[i]->kind != sequence->items[0]->kind)
            return false;
    return true;
}

static wb_status add_array(walk *self, const wb_object *sequence, wb_type item_type) {
    wb_value item;
    wb_str items;
    self->scratch.size = 0;
    for (size_t i = 0; i < sequence->count && to_value(sequence->items[i], &item); i++) {
        WB_TRY(spend(self, item.data.size));
        wb_value_put(&self->scratch, &item);
    }
    WB_TRY(keep(self, &self->scratch, &items));
    return add_value(self, wb_value_from_array(item_type, sequence->count, items));
}

/* Text names itself, and another plain key goes by its JSON. Any other goes by its position. */
static void put_key(wb_buffer *name, const wb_object *key, size_t position) {
    wb_value value;
    size_t start = name->size;
    bool plain = key && to_value(key, &value);
    if (plain && value.type == WB_TYPE_STRING) {
        wb_buffer_put_str(name, value.data);
    } else if (!plain || !wb_value_put_json(name, &value)) {
        name->size = start;
        wb_buffer_printf(name, key ? "#%zu" : "%zu", position);
    }
}

static wb_status visit(walk *self, const wb_object *object);

static wb_status visit_items(walk *self, const wb_object *container) {
    size_t prefix = self->name.size, step = container->kind == WB_OBJECT_DICT ? 2 : 1;
    for (size_t i = 0; i < container->count; i += step) {
        self->name.size = prefix;
        if (self->depth > 1)
            wb_buffer_put(&self->name, ".", 1);
        put_key(&self->name, step == 2 ? container->items[i] : NULL, i / step);
        WB_TRY(spend(self, self->name.size - prefix));
        WB_TRY(visit(self, container->items[i + step - 1]));
    }
    return WB_OK;
}

static wb_status enter(walk *self, const wb_object *container) {
    wb_str name = wb_buffer_str(&self->name);
    for (size_t i = 0; i < self->depth; i++)
        if (self->path[i] == container)
            return wb_fail(self->err, WB_ERR_FORMAT, "the pickle is cyclic: '%.*s' holds itself",
                           WB_SHOW(name));
    if (self->depth == MAX_DEPTH)
        return wb_fail(self->err, WB_ERR_FORMAT,
                       "the pickle is too deep: the limit is %d levels of dicts and lists",
                       MAX_DEPTH);
    self->path[self->depth++] = container;
    WB_TRY(visit_items(self, container));
    self->depth--;
    return WB_OK;
}

static wb_status visit(walk *self, const wb_object *object) {
    WB_TRY(spend(self, VISIT_COST));
    const wb_object *size = wb_object_arguments(object, "torch", "Size");
    if (size && size->count == 1)
        object = size->items[0];
    bool is_dict = object->kind == WB_OBJECT_DICT;
    if (!is_dict && object->kind != WB_OBJECT_LIST && object->kind != WB_OBJECT_TUPLE)
        return add_leaf(self, object);
    if (!object->count && self->depth)
        return add_value(self, wb_value_from_text(WB_TYPE_JSON, wb_cstr(is_dict ? "{}" : "[]")));
    wb_type item_type;
    if (!is_dict && is_array(object, &item_type))
        return add_array(self, object, item_type);
    return enter(self, object);
}

wb_status wb_torch_flatten(const wb_object *root, size_t pickle_size, wb_model *model,
                           wb_torch_contents *out, wb_error *err) {
    walk self = {.model = model,
                 .found = out,
                 .budget = BASE_BUDGET + BUDGET_PER_BYTE * (uint64_t)pickle_size,
                 .err = err};
    wb_status status = visit(&self, root);
    wb_buffer_free(&self.name);
    wb_buffer_free(&self.scratch);
    return status;
}
