/* The stack machine of pickle's binary protocols, 2 to 5. */
#include "formats/pytorch/pickle.h"

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/text.h"

typedef struct machine {
    wb_cursor cursor;
    wb_arena *arena;
    wb_buffer stack, memo; /* of object pointers */
    wb_buffer marks;       /* of heights of the stack */
    size_t memo_count, instructions;
    wb_error *err;
} machine;

/* In place of a count of operands: all those above the newest mark. */
enum { TO_MARK = -1 };

typedef struct instruction {
    wb_status (*run)(machine *self, const struct instruction *how);
    wb_object_kind kind; /* of what it makes or adds to */
    int operands;        /* taken off the stack */
    uint8_t width;       /* of the number that follows the opcode */
} instruction;

typedef struct operands {
    wb_object **items; /* valid until the next push */
    size_t count;
} operands;

static wb_status malformed(const machine *self, const char *cause) {
    return wb_fail(self->err, WB_ERR_FORMAT, "the pickle is malformed before byte %zu: %s",
                   self->cursor.at, self->cursor.overrun ? "it ends too early" : cause);
}

static size_t height(const machine *self) {
    return self->stack.size / sizeof(wb_object *);
}

/* The height below which an instruction may not reach. */
static size_t newest_mark(const machine *self) {
    const wb_buffer *marks = &self->marks;
    return marks->size ? wb_load_u64(marks->data + marks->size - sizeof(uint64_t)) : 0;
}

static wb_status push(machine *self, wb_object *object) {
    wb_buffer_put(&self->stack, (const void *)&object, sizeof(wb_object *));
    return wb_buffer_check(&self->stack, self->err);
}

static wb_status pop(machine *self, int wanted, operands *out) {
    size_t available = height(self) - newest_mark(self);
    if (wanted == TO_MARK ? !self->marks.size : (size_t)wanted > available)
        return malformed(self, "an instruction lacks its operands");
    if (wanted == TO_MARK)
        self->marks.size -= sizeof(uint64_t);
    out->count = wanted == TO_MARK ? available : (size_t)wanted;
    self->stack.size -= out->count * sizeof(wb_object *);
    out->items = out->count ? (wb_object **)self->stack.data + height(self) : NULL;
    return WB_OK;
}

static wb_status peek(machine *self, wb_object **out) {
    if (height(self) == newest_mark(self))
        return malformed(self, "an instruction lacks its operands");
    *out = ((wb_object **)self->stack.data)[height(self) - 1];
    return WB_OK;
}

static wb_status push_new(machine *self, wb_object object) {
    wb_object *copy = wb_arena_alloc(self->arena, 1, sizeof *copy);
    if (!copy)
        return wb_fail_memory(self->err);
    *copy = object;
    return push(self, copy);
}

static wb_status extend(machine *self, wb_object *container, operands more) {
    size_t count = container->count + more.count;
    if (count > container->capacity) {
        size_t capacity = wb_max(count, 2 * container->capacity);
        wb_object **items = (wb_object **)wb_arena_alloc(self->arena, capacity, sizeof *items);
        if (!items)
            return wb_fail_memory(self->err);
        for (size_t i = 0; i < container->count; i++)
            items[i] = container->items[i];
        container->items = items;
        container->capacity = capacity;
    }
    for (size_t i = 0; i < more.count; i++)
        container->items[container->count++] = more.items[i];
    return WB_OK;
}

static wb_status push_container(machine *self, wb_object_kind kind, operands items) {
    wb_object container = {.kind = kind, .items = NULL, .capacity = 0};
    WB_TRY(extend(self, &container, items));
    return push_new(self, container);
}

static wb_status skip(machine *self, const instruction *how) {
    operands unused;
    wb_cursor_take(&self->cursor, how->width);
    return pop(self, how->operands, &unused);
}

static wb_status mark(machine *self, const instruction *how) {
    (void)how;
    wb_buffer_put_uint(&self->marks, height(self), sizeof(uint64_t));
    return wb_buffer_check(&self->marks, self->err);
}

static wb_status make_unsigned(machine *self, const instruction *how) {
    uint64_t bits = wb_cursor_uint(&self->cursor, how->width);
    return push_new(self, (wb_object){.kind = how->kind, .bits = bits});
}

static wb_status make_true(machine *self, const instruction *how) {
    return push_new(self, (wb_object){.kind = how->kind, .bits = 1});
}

/* The digits are little-endian, in two's complement. */
static wb_status push_signed(machine *self, wb_str digits) {
    bool negative = digits.size && digits.data[digits.size - 1] & 0x80;
    wb_object number = {.kind = WB_OBJECT_INT, .bits = negative ? UINT64_MAX : 0};
    memcpy(&number.bits, digits.data, wb_min(digits.size, sizeof number.bits));
    if (digits.size == sizeof number.bits + 1 && digits.data[sizeof number.bits] == 0)
        number.kind = number.bits > INT64_MAX ? WB_OBJECT_UINT : WB_OBJECT_INT;
    else if (digits.size > sizeof number.bits)
        number.kind = WB_OBJECT_LONG_INT;
    return push_new(self, number);
}

static wb_status make_signed(machine *self, const instruction *how) {
    return push_signed(self, wb_cursor_take(&self->cursor, how->width));
}

static wb_status make_long(machine *self, const instruction *how) {
    return push_signed(self, wb_cursor_prefixed(&self->cursor, how->width));
}

static wb_status make_float(machine *self, const instruction *how) {
    uint64_t bits = __builtin_bswap64(wb_cursor_u64(&self->cursor));
    return push_new(self, (wb_object){.kind = how->kind, .bits = bits});
}

static wb_status make_text(machine *self, const instruction *how) {
    wb_str text = wb_cursor_prefixed(&self->cursor, how->width);
    return push_new(self, (wb_object){.kind = how->kind, .text = text});
}

static wb_status make_container(machine *self, const instruction *how) {
    operands items;
    WB_TRY(pop(self, how->operands, &items));
    return push_container(self, how->kind, items);
}

static wb_status make_global(machine *self, const instruction *how) {
    operands names;
    WB_TRY(pop(self, 2, &names));
    if (names.items[0]->kind != WB_OBJECT_TEXT || names.items[1]->kind != WB_OBJECT_TEXT)
        return malformed(self, "the name of a global is not text");
    return push_container(self, how->kind, names);
}

static wb_status push_line(machine *self) {
    wb_cursor *cursor = &self->cursor;
    const char *start = cursor->data + cursor->at;
    const char *end = memchr(start, '\n', wb_cursor_left(cursor));
    wb_str line = wb_cursor_take(cursor, end ? (size_t)(end - start) : SIZE_MAX);
    wb_cursor_take(cursor, 1);
    return push_new(self, (wb_object){.kind = WB_OBJECT_TEXT, .text = line});
}

static wb_status make_global_of_lines(machine *self, const instruction *how) {
    WB_TRY(push_line(self));
    WB_TRY(push_line(self));
    return make_global(self, how);
}

/* These two are made empty by a call, and then filled like any dict. */
static bool makes_dict(const wb_object *callee, const wb_object *arguments) {
    return (wb_object_is_global(callee, "collections", "OrderedDict") && !arguments->count) ||
           (wb_object_is_global(callee, "collections", "defaultdict") && arguments->count <= 1);
}

static wb_status make_call(machine *self, const instruction *how) {
    operands call;
    WB_TRY(pop(self, how->operands, &call));
    if (call.count < 2 || call.items[1]->kind != WB_OBJECT_TUPLE)
        return malformed(self, "the arguments of a call are not a tuple");
    if (makes_dict(call.items[0], call.items[1]))
        return push_container(self, WB_OBJECT_DICT, (operands){0});
    return push_container(self, how->kind, (operands){call.items, 2});
}

static wb_status add_items(machine *self, const instruction *how) {
    operands items;
    wb_object *container;
    WB_TRY(pop(self, how->operands, &items));
    WB_TRY(peek(self, &container));
    if (container->kind == WB_OBJECT_CALL) /* a foreign container stays inert */
        return WB_OK;
    if (container->kind != how->kind || (how->kind == WB_OBJECT_DICT && items.count % 2))
        return malformed(self, "items are added to something that cannot hold them");
    return extend(self, container, items);
}

/* Picklers number their objects as they go, so the memo never outgrows the instructions. */
static wb_status remember(machine *self, const instruction *how) {
    uint64_t slot = how->width ? wb_cursor_uint(&self->cursor, how->width) : self->memo_count;
    size_t needed = (slot + 1) * sizeof(wb_object *);
    wb_object *object;
    WB_TRY(peek(self, &object));
    if (slot > self->instructions)
        return malformed(self, "an object's number is out of sequence");
    if (needed > self->memo.size && !wb_buffer_grow(&self->memo, needed - self->memo.size))
        return wb_fail_memory(self->err);
    wb_object **memo = (wb_object **)self->memo.data;
    self->memo_count += !memo[slot];
    memo[slot] = object;
    return WB_OK;
}

static wb_status recall(machine *self, const instruction *how) {
    uint64_t slot = wb_cursor_uint(&self->cursor, how->width);
    wb_object **memo = (wb_object **)self->memo.data;
    if (slot >= self->memo.size / sizeof(wb_object *) || !memo[slot])
        return malformed(self, "it refers to an object that it has not made");
    return push(self, memo[slot]);
}

enum { STOP = '.' };

/* The comments give the names that Python's pickletools uses. */
static const instruction instructions[256] = {
    [0x80] = {skip, .width = 1},                                    /* PROTO */
    [0x95] = {skip, .width = 8},                                    /* FRAME */
    ['0'] = {skip, .operands = 1},                                  /* POP */
    ['1'] = {skip, .operands = TO_MARK},                            /* POP_MARK */
    ['b'] = {skip, .operands = 1},                                  /* BUILD */
    ['('] = {.run = mark},                                          /* MARK */
    ['N'] = {make_unsigned, WB_OBJECT_NONE, .width = 0},            /* NONE */
    [0x88] = {make_true, .kind = WB_OBJECT_BOOL},                   /* NEWTRUE */
    [0x89] = {make_unsigned, WB_OBJECT_BOOL, .width = 0},           /* NEWFALSE */
    ['K'] = {make_unsigned, WB_OBJECT_INT, .width = 1},             /* BININT1 */
    ['M'] = {make_unsigned, WB_OBJECT_INT, .width = 2},             /* BININT2 */
    ['J'] = {make_signed, .width = 4},                              /* BININT */
    [0x8A] = {make_long, .width = 1},                               /* LONG1 */
    [0x8B] = {make_long, .width = 4},                               /* LONG4 */
    ['G'] = {make_float, .kind = WB_OBJECT_FLOAT},                  /* BINFLOAT */
    [0x8C] = {make_text, WB_OBJECT_TEXT, .width = 1},               /* SHORT_BINUNICODE */
    ['X'] = {make_text, WB_OBJECT_TEXT, .width = 4},                /* BINUNICODE */
    [0x8D] = {make_text, WB_OBJECT_TEXT, .width = 8},               /* BINUNICODE8 */
    ['U'] = {make_text, WB_OBJECT_TEXT, .width = 1},                /* SHORT_BINSTRING */
    ['T'] = {make_text, WB_OBJECT_TEXT, .width = 4},                /* BINSTRING */
    ['C'] = {make_text, WB_OBJECT_BYTES, .width = 1},               /* SHORT_BINBYTES */
    ['B'] = {make_text, WB_OBJECT_BYTES, .width = 4},               /* BINBYTES */
    [0x8E] = {make_text, WB_OBJECT_BYTES, .width = 8},              /* BINBYTES8 */
    [0x96] = {make_text, WB_OBJECT_BYTES, .width = 8},              /* BYTEARRAY8 */
    [')'] = {make_container, WB_OBJECT_TUPLE, .operands = 0},       /* EMPTY_TUPLE */
    [0x85] = {make_container, WB_OBJECT_TUPLE, .operands = 1},      /* TUPLE1 */
    [0x86] = {make_container, WB_OBJECT_TUPLE, .operands = 2},      /* TUPLE2 */
    [0x87] = {make_container, WB_OBJECT_TUPLE, .operands = 3},      /* TUPLE3 */
    ['t'] = {make_container, WB_OBJECT_TUPLE, .operands = TO_MARK}, /* TUPLE */
    [']'] = {make_container, WB_OBJECT_LIST, .operands = 0},        /* EMPTY_LIST */
    ['}'] = {make_container, WB_OBJECT_DICT, .operands = 0},        /* EMPTY_DICT */
    [0x8F] = {make_container, WB_OBJECT_SET, .operands = 0},        /* EMPTY_SET */
    [0x91] = {make_container, WB_OBJECT_SET, .operands = TO_MARK},  /* FROZENSET */
    ['Q'] = {make_container, WB_OBJECT_PERSISTENT, .operands = 1},  /* BINPERSID */
    ['a'] = {add_items, WB_OBJECT_LIST, .operands = 1},             /* APPEND */
    ['e'] = {add_items, WB_OBJECT_LIST, .operands = TO_MARK},       /* APPENDS */
    ['s'] = {add_items, WB_OBJECT_DICT, .operands = 2},             /* SETITEM */
    ['u'] = {add_items, WB_OBJECT_DICT, .operands = TO_MARK},       /* SETITEMS */
    [0x90] = {skip, .operands = TO_MARK},                           /* ADDITEMS */
    ['c'] = {make_global_of_lines, .kind = WB_OBJECT_GLOBAL},       /* GLOBAL */
    [0x93] = {make_global, .kind = WB_OBJECT_GLOBAL},               /* STACK_GLOBAL */
    ['R'] = {make_call, WB_OBJECT_CALL, .operands = 2},             /* REDUCE */
    [0x81] = {make_call, WB_OBJECT_CALL, .operands = 2},            /* NEWOBJ */
    [0x92] = {make_call, WB_OBJECT_CALL, .operands = 3},            /* NEWOBJ_EX */
    ['q'] = {remember, .width = 1},                                 /* BINPUT */
    ['r'] = {remember, .width = 4},                                 /* LONG_BINPUT */
    [0x94] = {remember, .width = 0},                                /* MEMOIZE */
    ['h'] = {recall, .width = 1},                                   /* BINGET */
    ['j'] = {recall, .width = 4},                                   /* LONG_BINGET */
};

static wb_status run(machine *self, wb_object **out) {
    for (; self->instructions < WB_PICKLE_MAX_INSTRUCTIONS; self->instructions++) {
        uint8_t opcode = wb_cursor_u8(&self->cursor);
        const instruction *next = &instructions[opcode];
        if (self->cursor.overrun)
            return malformed(self, "it ends too early");
        if (opcode == STOP)
            return peek(self, out);
        if (!next->run)
            return wb_fail(self->err, WB_ERR_FORMAT,
                           "the pickle has the opcode 0x%02x at byte %zu, which torch.save does "
                           "not write with pickle_protocol 2 to 5",
                           opcode, self->cursor.at - 1);
        WB_TRY(next->run(self, next));
    }
    return wb_fail(self->err, WB_ERR_FORMAT,
                   "the pickle is too large: the limit is %d instructions",
                   WB_PICKLE_MAX_INSTRUCTIONS);
}

wb_status wb_pickle_parse(wb_str bytes, wb_arena *arena, const wb_object **out, size_t *size,
                          wb_error *err) {
    if (bytes.size > WB_PICKLE_MAX_BYTES)
        return wb_fail(err, WB_ERR_FORMAT,
                       "the pickle is too large: it has %zu bytes, and the limit is %d MiB",
                       bytes.size, WB_PICKLE_MAX_BYTES >> 20);
    machine self = {.cursor = wb_cursor_over(bytes), .arena = arena, .err = err};
    wb_object *root = NULL;
    wb_status status = run(&self, &root);
    wb_buffer_free(&self.stack);
    wb_buffer_free(&self.memo);
    wb_buffer_free(&self.marks);
    *out = root;
    *size = self.cursor.at;
    return status;
}

bool wb_object_is_global(const wb_object *object, const char *module, const char *name) {
    return object->kind == WB_OBJECT_GLOBAL && wb_str_is(object->items[1]->text, name) &&
           wb_str_is(object->items[0]->text, module);
}

const wb_object *wb_object_arguments(const wb_object *object, const char *module,
                                     const char *name) {
    bool matches =
        object->kind == WB_OBJECT_CALL && wb_object_is_global(object->items[0], module, name);
    return matches ? object->items[1] : NULL;
}
