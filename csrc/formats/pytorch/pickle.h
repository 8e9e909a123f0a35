/* Reads a pickle as data. Nothing is imported or called: a call is recorded as an object that
 * holds its callee and its arguments. The result may share objects, and may be cyclic. */
#ifndef WB_FORMATS_PYTORCH_PICKLE_H
#define WB_FORMATS_PYTORCH_PICKLE_H

#include "base/arena.h"

enum { WB_PICKLE_MAX_BYTES = 64 << 20, WB_PICKLE_MAX_INSTRUCTIONS = 1 << 24 };

typedef enum wb_object_kind {
    WB_OBJECT_NONE,
    WB_OBJECT_BOOL,
    WB_OBJECT_INT,
    WB_OBJECT_UINT, /* from 2^63 to 2^64 - 1 */
    WB_OBJECT_FLOAT,
    WB_OBJECT_TEXT,
    WB_OBJECT_BYTES,
    WB_OBJECT_TUPLE,
    WB_OBJECT_LIST,
    WB_OBJECT_DICT,       /* keys and values alternate in its items */
    WB_OBJECT_GLOBAL,     /* its items are a module's name and a name in it */
    WB_OBJECT_CALL,       /* its items are the callee and a tuple of arguments */
    WB_OBJECT_PERSISTENT, /* its item identifies something outside the pickle */
    WB_OBJECT_SET,        /* its members are not kept */
    WB_OBJECT_LONG_INT    /* of over 64 bits; its value is not kept */
} wb_object_kind;

typedef struct wb_object {
    wb_object_kind kind;
    uint32_t count; /* items */
    union {
        uint64_t bits; /* a number or a bool */
        wb_str text;   /* text and bytes */
        struct {
            struct wb_object **items;
            size_t capacity;
        };
    };
} wb_object;

/* The objects live in `arena` and point into `bytes`. `*size` gets the length of the pickle, which
 * may be followed by anything. */
WB_CHECKED wb_status wb_pickle_parse(wb_str bytes, wb_arena *arena, const wb_object **out,
                                     size_t *size, wb_error *err);

bool wb_object_is_global(const wb_object *object, const char *module, const char *name);
/* The tuple of arguments if the object is a call of that global, and otherwise NULL. */
const wb_object *wb_object_arguments(const wb_object *object, const char *module, const char *name);

#endif
