/* Shell-style patterns over names, with Python's fnmatch as the model, and {0-3,8} for numbers. */
#include "base/text.h"

/* A stray byte counts as one character that equals no well-formed one. */
static uint32_t take_character(wb_str *text) {
    uint32_t code_point = 0xDC00u | (uint8_t)text->data[0];
    size_t size = wb_utf8_next(*text, &code_point);
    *text = wb_str_after(*text, size ? size : 1);
    return code_point;
}

/* Consumes a [...] set after its bracket; false, consuming nothing, if it never closes. */
static bool take_set(wb_str *pattern, uint32_t character, bool *matched) {
    wb_str rest = *pattern;
    bool negated = wb_str_starts_with(rest, "!"), found = false;
    rest = wb_str_after(rest, negated);
    for (bool first = true; rest.size; first = false) {
        uint32_t low = take_character(&rest), high = low;
        if (low == ']' && !first) {
            *pattern = rest;
            *matched = found != negated;
            return true;
        }
        if (rest.size > 1 && rest.data[0] == '-' && rest.data[1] != ']') {
            rest = wb_str_after(rest, 1);
            high = take_character(&rest);
        }
        found |= character >= low && character <= high;
    }
    return false;
}

static bool is_digit(char c) {
    return c >= '0' && c <= '9';
}

/* Consumes every leading digit; false if there is none, or on overflow. */
static bool take_number(wb_str *text, uint64_t *number) {
    wb_str digits = {text->data, 0};
    while (digits.size < text->size && is_digit(text->data[digits.size]))
        digits.size++;
    *text = wb_str_after(*text, digits.size);
    return digits.size && wb_str_to_u64(digits, number);
}

static bool take_mark(wb_str *text, const char *mark) {
    bool found = wb_str_starts_with(*text, mark);
    *text = wb_str_after(*text, found);
    return found;
}

/* Consumes a list such as {0-3,8}; false unless it is one, and holds the number. */
static bool take_ranges(wb_str *pattern, uint64_t number) {
    bool found = false;
    for (bool more = take_mark(pattern, "{"); more; more = take_mark(pattern, ",")) {
        uint64_t low, high;
        if (!take_number(pattern, &low))
            return false;
        high = low;
        if (take_mark(pattern, "-") && !take_number(pattern, &high))
            return false;
        found |= number >= low && number <= high;
    }
    return found && take_mark(pattern, "}");
}

/* Braces take a whole number, so that "*{0-3}" does not match "12". Where the name has no digit
 * they are ordinary characters. */
static bool match_one(wb_str *pattern, wb_str *name, const char *start) {
    if (pattern->data[0] == '{' && is_digit(name->data[0])) {
        uint64_t number;
        bool is_whole = name->data == start || !is_digit(name->data[-1]);
        return is_whole && take_number(name, &number) && take_ranges(pattern, number);
    }
    uint32_t wanted = take_character(pattern), character = take_character(name);
    bool matched;
    if (wanted == '[' && take_set(pattern, character, &matched))
        return matched;
    return wanted == '?' || wanted == character;
}

bool wb_glob_match(wb_str pattern, wb_str name) {
    /* Only the latest star ever needs to give more back, so nothing is exponential. */
    wb_str star_pattern = {0}, star_name = {0};
    const char *start = name.data;
    for (;;) {
        if (pattern.size && pattern.data[0] == '*') {
            star_pattern = pattern = wb_str_after(pattern, 1);
            star_name = name;
        } else if (!pattern.size && !name.size) {
            return true;
        } else if (!pattern.size || !name.size || !match_one(&pattern, &name, start)) {
            if (!star_name.size)
                return false;
            take_character(&star_name);
            pattern = star_pattern;
            name = star_name;
        }
    }
}
