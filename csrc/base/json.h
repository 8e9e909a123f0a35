/* JSON, whatever the locale, with exact 64-bit integers: reading, building and writing it. */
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
    wb_str text;    /* a string's decoded bytes; any other parsed value as it was written */
    struct wb_json *first, *last, *next;
} wb_json;

#define WB_JSON_EACH(child, parent) \
    for (const wb_json *child = (parent)->first; child; child = child->next)

/* Strictly: valid UTF-8 and no repeated keys. The tree lives in `arena` and points into `text`.
 * Failures are WB_ERR_FORMAT. */
WB_CHECKED wb_status wb_json_parse(wb_str text, wb_arena *arena, const wb_json **out,
                                   wb_error *err);
/* Cleans a file, and reads it as Python does, which wrote it: NaN and Infinity are numbers, a
 * repeated key takes its last value, and half a surrogate pair becomes bytes that are not UTF-8. */
WB_CHECKED wb_status wb_json_load(wb_str text, wb_arena *arena, const wb_json **out, wb_error *err);

/* Takes the children of some long containers one at a time, so that they never make a tree. */
typedef struct wb_json_stream {
    const char *within;  /* the root's member that holds the containers, or NULL for the root */
    const char *keys[2]; /* of the containers; the rest are NULL */
    /* `child` lasts for the call, and its texts as long as the tree. `which` is an index of `keys`.
     */
    void (*take)(void *user, size_t which, const wb_json *child);
    void *user;
} wb_json_stream;

/* Like wb_json_load, but those containers are empty in the tree. `stream` may be NULL. */
WB_CHECKED wb_status wb_json_load_streaming(wb_str text, const wb_json_stream *stream,
                                            wb_arena *arena, const wb_json **out, wb_error *err);
/* Undoes what an editor may do to a text file: a byte-order mark, UTF-16 or 32, CRLF line ends. */
WB_CHECKED wb_status wb_json_clean(wb_str *text, wb_arena *arena, wb_error *err);

/* These accept NULL, so that lookups chain. */
static inline bool wb_json_is(const wb_json *value, wb_json_type type) {
    return value && value->type == type;
}
const wb_json *wb_json_get(const wb_json *object, const char *key);
const wb_json *wb_json_find(const wb_json *object, wb_str key);
const wb_json *wb_json_at(const wb_json *array, size_t index);
bool wb_json_to_u64(const wb_json *value, uint64_t *out); /* plain digits only */
bool wb_json_to_double(const wb_json *value, double *out);
bool wb_json_is_integer(const wb_json *value); /* written without a point or an exponent */
bool wb_json_is_text(const wb_json *value, const char *text);
/* Numbers compare by value, and an object's order does not matter. */
bool wb_json_equal(const wb_json *a, const wb_json *b);

/* Building. Text is borrowed. When memory runs out, these give NULL or do nothing, and they accept
 * NULL, so check `arena->failed` once at the end. */
wb_json *wb_json_new(wb_arena *arena, wb_json_type type);
wb_json *wb_json_string(wb_arena *arena, wb_str text);
wb_json *wb_json_integer(wb_arena *arena, int64_t number);
wb_json *wb_json_real(wb_arena *arena, double number);
wb_json *wb_json_bool(wb_arena *arena, bool truth);
/* An object or array that can be edited without changing the original. Its children are shared. */
wb_json *wb_json_copy(wb_arena *arena, const wb_json *container);
/* These take the value as it is now, so finish a container before putting it into another. */
void wb_json_append(wb_arena *arena, wb_json *array, const wb_json *value);
/* An existing key keeps its place. Finding it takes time: wb_json_add is for a key that is new. */
void wb_json_set(wb_arena *arena, wb_json *object, const char *key, const wb_json *value);
void wb_json_add(wb_arena *arena, wb_json *object, wb_str key, const wb_json *value);
void wb_json_remove(wb_json *object, const char *key);

/* As Python's json.dumps writes it: by default, with its tightest separators, or as a file, which
 * is indented, in UTF-8 instead of ASCII, and ends in a newline. */
typedef enum wb_json_style { WB_JSON_SPACED, WB_JSON_TIGHT, WB_JSON_FILE } wb_json_style;
void wb_json_dump(wb_buffer *out, const wb_json *value, wb_json_style style);

/* The text must be valid UTF-8. */
void wb_json_put_string(wb_buffer *out, wb_str text);
/* As Python prints it: the fewest digits that read back exactly, as a double or as a float. */
void wb_json_put_number(wb_buffer *out, double number, bool single);
/* The form that our containers store, which reads back exactly; null for NaN and the infinities. */
void wb_json_put_double(wb_buffer *out, double number);
/* Writes a comma, unless an array or object has just opened or a key has just been written. */
void wb_json_put_comma(wb_buffer *out);
/* A comma if one is due, the key and a colon. */
void wb_json_put_key(wb_buffer *out, wb_str key);

#endif
