/* Metadata values, which every format keeps in GGUF's packed form. */
#ifndef WB_MODEL_VALUE_H
#define WB_MODEL_VALUE_H

#include "base/buffer.h"
#include "base/cursor.h"

enum { WB_MAX_ARRAY_DEPTH = 16 };

size_t wb_type_width(wb_type type); /* 0 for the types without a fixed one */
bool wb_type_is_integer(wb_type type);
bool wb_type_is_float(wb_type type);

wb_value wb_value_from_array(wb_type item_type, uint64_t count, wb_str packed_items);
/* Reads and validates one packed value of a GGUF type. The result points into the input. */
WB_CHECKED wb_status wb_value_parse(wb_cursor *cursor, uint32_t type, wb_value *out, wb_error *err);
/* The inverse; JSON and bytes are written as strings are. */
void wb_value_put(wb_buffer *out, const wb_value *value);
/* Whether a number fits `type`: an integer exactly, and a float without overflowing. */
bool wb_value_cast(const wb_value *number, wb_type type, wb_value *out);
/* The same for every item of an array. The result points into `items`. */
bool wb_value_cast_array(const wb_value *array, wb_type item_type, wb_buffer *items, wb_value *out);
/* Writes the value as JSON. False if JSON cannot hold it: bytes, NaN, text that is not UTF-8. */
bool wb_value_put_json(wb_buffer *out, const wb_value *value);

#endif
