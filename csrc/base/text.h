/* Counted strings and UTF-8. */
#ifndef WB_BASE_TEXT_H
#define WB_BASE_TEXT_H

#include <string.h>

#include "weightbox.h"

static inline bool wb_str_equal(wb_str a, wb_str b) {
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool wb_str_is(wb_str text, const char *literal) {
    return wb_str_equal(text, (wb_str){literal, strlen(literal)});
}

/* What follows the first `count` bytes, which must exist. */
static inline wb_str wb_str_after(wb_str text, size_t count) {
    return (wb_str){text.data + count, text.size - count};
}

int wb_str_compare(wb_str a, wb_str b); /* bytewise */
bool wb_str_starts_with(wb_str text, const char *prefix);
bool wb_str_ends_with(wb_str text, const char *suffix);
/* The position of the first occurrence, or SIZE_MAX. */
size_t wb_str_find(wb_str text, const char *needle);
bool wb_str_is_caseless(wb_str text, const char *lower_case);
/* Decimal digits and nothing else; false on overflow. */
bool wb_str_to_u64(wb_str digits, uint64_t *out);
/* Edit distance; anything over `limit` comes back as limit + 1. */
size_t wb_str_distance(wb_str a, wb_str b, size_t limit);

/* The length of the well-formed character that starts the text, or 0. */
size_t wb_utf8_next(wb_str text, uint32_t *code_point);
size_t wb_utf8_encode(uint32_t code_point, char out[4]);
bool wb_utf8_valid(wb_str text);

/* Copies what fits and a NUL, writing control characters and stray bytes as \xNN. */
void wb_text_printable(wb_str text, char *out, size_t capacity);
/* Writes 2 * size digits and a NUL. */
void wb_hex(const void *bytes, size_t size, char *out);

#endif
