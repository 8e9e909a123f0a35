/* Strict JSON, whatever the locale: valid UTF-8, no repeated keys, exact 64-bit integers. */
#ifndef WB_BASE_JSON_H
#define WB_BASE_JSON_H

#include "base/arena.h"
#include "base/buffer.h"

enum { WB_JSON_MAX_DEPTH = 64, WB_JSON_MAX_VALUES = 16 << 20 };

typedef enum wb_json_type {
    WB_JSON_NULL,
    WB_JSON_FALSE,
    WB_JSON_TRUE,
    WB_JSON_NUMBER,
    WB_JSON_STRING,
    WB_JSON_ARRAY,
    WB_JSON_OBJECT
} wb_json_type;

typedef struct wb_json {
    wb_json_type type;
    uint32_t count; /* children */
    wb_str key;     /* within an object */
    wb_str text;    /* a string's decoded bytes; any other value as it was written */
    struct wb_json *first, *next;
} wb_json;

#define WB_JSON_EACH(child, parent) \
    for (const wb_json *child = (parent)->first; child; child = child->next)

/* The tree lives in `arena` and points into `text`. Failures are WB_ERR_FORMAT. */
WB_CHECKED wb_status wb_json_parse(wb_str text, wb_arena *arena, const wb_json **out,
                                   wb_error *err);
/* Undoes what an editor may do to a JSON file: a byte-order mark, UTF-16 and CRLF line ends. */
WB_CHECKED wb_status wb_json_clean(wb_str *text, wb_arena *arena, wb_error *err);

/* These accept NULL, so that lookups chain. */
const wb_json *wb_json_get(const wb_json *object, const char *key);
bool wb_json_is(const wb_json *value, wb_json_type type);
bool wb_json_to_u64(const wb_json *value, uint64_t *out); /* plain digits only */
bool wb_json_to_double(const wb_json *value, double *out);

/* The text must be valid UTF-8. */
void wb_json_put_string(wb_buffer *out, wb_str text);
/* The shortest form that reads back exactly; null for NaN and the infinities. */
void wb_json_put_double(wb_buffer *out, double number);
/* Writes a comma, unless an array or object has just opened or a key has just been written. */
void wb_json_put_comma(wb_buffer *out);
/* A comma if one is due, the key and a colon. */
void wb_json_put_key(wb_buffer *out, wb_str key);

#endif
