/* Checked access to JSON files and to metadata, either of which may hold anything. A wrong value
 * is WB_ERR_FORMAT with the file and the key. The first failure is kept and later reads give their
 * defaults, so a caller reads many fields and then checks once. As in transformers, null counts as
 * missing. */
#ifndef WB_ARCH_FIELDS_H
#define WB_ARCH_FIELDS_H

#include "base/json.h"
#include "model/model.h"

/* What a run of reads shares. Start it as {.err = err}, and end it with wb_reading_end. */
typedef struct wb_reading {
    wb_arena arena; /* holds all that the reads give; a caller may use it too */
    wb_error *err;
    wb_status status;
} wb_reading;

/* The first failure so far, running out of memory included. */
WB_CHECKED wb_status wb_reading_check(wb_reading *reading);
/* Frees the arena. Gives the first failure, or else `status`. */
WB_CHECKED wb_status wb_reading_end(wb_reading *reading, wb_status status);
/* Records a failure, unless there has been one. */
void wb_reading_fail(wb_reading *reading, wb_status status, const char *format, ...)
    WB_PRINTF(3, 4);

/* Makes a call that fills in `reading->err`, unless there has been a failure. */
#define WB_THEN(reading, call) ((void)(wb_reading_check(reading) || ((reading)->status = (call))))

/* A JSON object, or a model's metadata. With neither, it is empty. */
typedef struct wb_fields {
    wb_reading *reading;
    const wb_json *json;
    const wb_model *metadata;
    const char *where;  /* for messages: the file */
    const char *prefix; /* and the path of an inner object, with its dot */
    wb_json *lists;     /* of the metadata, as far as they have been read */
} wb_fields;

wb_fields wb_fields_of_json(wb_reading *reading, const wb_json *object, const char *where);
wb_fields wb_fields_parse(wb_reading *reading, wb_str text, const char *where);
/* One of the model's WB_FILES, which is empty if there is no such file. */
wb_fields wb_fields_of_file(wb_reading *reading, const wb_model *model, const char *name);
/* The same for a file with long lists, whose items go to the stream instead. */
wb_fields wb_fields_of_stream(wb_reading *reading, const wb_model *model, const char *name,
                              const wb_json_stream *stream);
wb_fields wb_fields_of_metadata(wb_reading *reading, const wb_model *model);
/* An inner object, which is empty if it is missing. */
wb_fields wb_fields_part(wb_fields fields, const char *key);
/* An object that is an item of the list under `key`. */
wb_fields wb_fields_item(wb_fields fields, const char *key, const wb_json *item);
/* An object that is stored as a string, and is empty if it is missing. */
wb_fields wb_fields_document(wb_fields fields, const char *key);

/* The value, or NULL. Metadata is converted, so read a long array from the model itself. */
const wb_json *wb_field(wb_fields fields, const char *key);
/* Records that the key "must be `wanted`, and is" what it is. */
void wb_field_wrong(wb_fields fields, const char *key, const char *wanted);

/* In place of a default, these make the key required. For text, NULL does. */
#define WB_REQUIRED (-1)

wb_str wb_field_text(wb_fields fields, const char *key, const char *otherwise);
bool wb_field_flag(wb_fields fields, const char *key, bool otherwise);
/* A whole number below 2^31: from 1 for a count, and from 0 for an index. After a failure, 1. */
uint32_t wb_field_count(wb_fields fields, const char *key, int64_t otherwise);
uint32_t wb_field_index(wb_fields fields, const char *key, int64_t otherwise);
/* A positive number that fits f32. After a failure, 1. */
double wb_field_real(wb_fields fields, const char *key, double otherwise);
/* A list whose items all have one type; never NULL, and empty if it is missing. */
const wb_json *wb_field_list(wb_fields fields, const char *key, wb_json_type item_type);

/* An inner object's members, for WB_JSON_EACH; never NULL, and empty if it is missing. */
const wb_json *wb_field_members(wb_fields fields, const char *key);

/* A copy that ends in a NUL, and formatted text. When memory runs out, these give "". */
const char *wb_reading_text(wb_reading *reading, wb_str text);
#define wb_reading_printf(reading, ...) \
    (wb_cstr(wb_arena_printf(&(reading)->arena, __VA_ARGS__)).data)
/* A value as short text, for a message: "missing" for NULL. */
const char *wb_reading_show(wb_reading *reading, const wb_json *value);
/* For messages: the model's path, or "the model". */
const char *wb_model_label(const wb_model *model);
/* Stores a JSON tree as one of the model's WB_FILES. */
WB_CHECKED wb_status wb_model_set_json_file(wb_model *model, const char *name, const wb_json *value,
                                            wb_json_style style, wb_error *err);
/* The same as a string in its metadata. */
WB_CHECKED wb_status wb_model_set_json_key(wb_model *model, const char *key, const wb_json *value,
                                           wb_json_style style, wb_error *err);

#endif
