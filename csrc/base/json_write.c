/* Writing JSON, and the two conversions of numbers that must not follow the host's locale. */
#include "base/json.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#if defined(__APPLE__)
#include <xlocale.h>
#endif

#include "base/text.h"

/* Switches the calling thread to the C locale; 0 if that is not possible. */
static locale_t enter_c_locale(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    return plain ? uselocale(plain) : plain;
}

static void leave_c_locale(locale_t previous) {
    freelocale(uselocale(previous));
}

bool wb_json_to_double(const wb_json *value, double *out) {
    char digits[400];
    if (!wb_json_is(value, WB_JSON_NUMBER) || value->text.size >= sizeof digits)
        return false;
    memcpy(digits, value->text.data, value->text.size);
    digits[value->text.size] = '\0';
    locale_t previous = enter_c_locale();
    if (!previous)
        return false;
    *out = strtod(digits, NULL);
    leave_c_locale(previous);
    return true;
}

/* The fewest significant digits that read back exactly. */
static int digits_needed(double number, bool single) {
    char text[32];
    for (int digits = 1; digits < 17; digits++) {
        snprintf(text, sizeof text, "%.*e", digits - 1, number);
        if (single ? strtof(text, NULL) == (float)number : strtod(text, NULL) == number)
            return digits;
    }
    return 17;
}

static void put_finite(wb_buffer *out, double number, bool single) {
    char text[32];
    int digits = digits_needed(number, single);
    snprintf(text, sizeof text, "%.*e", digits - 1, number);
    long exponent = strtol(strchr(text, 'e') + 1, NULL, 10);
    int decimals = digits - 1 - (int)exponent;
    if (exponent < -4 || exponent >= 16)
        wb_buffer_printf(out, "%s", text);
    else
        wb_buffer_printf(out, "%.*f", decimals > 0 ? decimals : 1, strtod(text, NULL));
}

void wb_json_put_number(wb_buffer *out, double number, bool single) {
    if (!isfinite(number)) {
        wb_buffer_printf(out, "%s", isnan(number) ? "NaN" : number < 0 ? "-Infinity" : "Infinity");
        return;
    }
    locale_t previous = enter_c_locale();
    if (!previous) {
        out->failed = true;
        return;
    }
    put_finite(out, number, single);
    leave_c_locale(previous);
}

void wb_json_put_double(wb_buffer *out, double number) {
    if (!isfinite(number)) {
        wb_buffer_printf(out, "null");
        return;
    }
    locale_t previous = enter_c_locale();
    if (!previous) {
        out->failed = true;
        return;
    }
    char digits[32];
    for (int precision = 15; precision <= 17; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, number);
        if (strtod(digits, NULL) == number)
            break;
    }
    leave_c_locale(previous);
    wb_buffer_printf(out, "%s%s", digits, strpbrk(digits, ".e") ? "" : ".0");
}

void wb_json_put_string(wb_buffer *out, wb_str text) {
    wb_buffer_put(out, "\"", 1);
    size_t plain_from = 0;
    for (size_t i = 0; i < text.size; i++) {
        uint8_t c = (uint8_t)text.data[i];
        if (c >= 0x20 && c != '"' && c != '\\')
            continue;
        wb_buffer_put(out, text.data + plain_from, i - plain_from);
        if (c < 0x20)
            wb_buffer_printf(out, "\\u%04x", c);
        else
            wb_buffer_printf(out, "\\%c", c);
        plain_from = i + 1;
    }
    if (text.size)
        wb_buffer_put_str(out, wb_str_after(text, plain_from));
    wb_buffer_put(out, "\"", 1);
}

void wb_json_put_comma(wb_buffer *out) {
    if (out->size && !strchr("[{:", out->data[out->size - 1]))
        wb_buffer_put(out, ",", 1);
}

void wb_json_put_key(wb_buffer *out, wb_str key) {
    wb_json_put_comma(out);
    wb_json_put_string(out, key);
    wb_buffer_put(out, ":", 1);
}

/* Also takes the half of a surrogate pair that wb_json_load leaves. Any other stray byte is U+FFFD.
 */
static size_t next_character(wb_str text, uint32_t *code_point) {
    const uint8_t *bytes = (const uint8_t *)text.data;
    size_t size = wb_utf8_next(text, code_point);
    if (size)
        return size;
    bool surrogate = text.size >= 3 && bytes[0] == 0xED && bytes[1] >> 5 == 5 && bytes[2] >> 6 == 2;
    *code_point = surrogate ? 0xD000U | (bytes[1] & 0x3FU) << 6 | (bytes[2] & 0x3FU) : 0xFFFD;
    return surrogate ? 3 : 1;
}

static void put_escape(wb_buffer *out, uint32_t code_point) {
    static const char written[] = "\"\\bfnrt", meant[] = "\"\\\b\f\n\r\t";
    const char *known = code_point && code_point < 0x80 ? strchr(meant, (int)code_point) : NULL;
    if (known)
        wb_buffer_printf(out, "\\%c", written[known - meant]);
    else if (code_point < 0x10000)
        wb_buffer_printf(out, "\\u%04x", code_point);
    else
        wb_buffer_printf(out, "\\u%04x\\u%04x", 0xD7C0 + (code_point >> 10),
                         0xDC00 + (code_point & 0x3FF));
}

static void dump_string(wb_buffer *out, wb_str text, wb_json_style style) {
    wb_buffer_put(out, "\"", 1);
    while (text.size) {
        uint32_t c;
        size_t size = next_character(text, &c);
        bool printable = c >= 0x20 && c < 0x7F && c != '"' && c != '\\';
        bool stands_for_itself = c >= 0x7F && c != 0xFFFD && c >> 11 != 0x1B;
        if (printable || (style == WB_JSON_FILE && stands_for_itself))
            wb_buffer_put(out, text.data, size);
        else
            put_escape(out, c);
        text = wb_str_after(text, size);
    }
    wb_buffer_put(out, "\"", 1);
}

static void dump_value(wb_buffer *out, const wb_json *value, wb_json_style style, int depth);

static void dump_children(wb_buffer *out, const wb_json *parent, wb_json_style style, int depth) {
    bool object = parent->type == WB_JSON_OBJECT;
    wb_buffer_put(out, object ? "{" : "[", 1);
    WB_JSON_EACH(child, parent) {
        if (child != parent->first)
            wb_buffer_put(out, ", ", style == WB_JSON_SPACED ? 2 : 1);
        if (style == WB_JSON_FILE)
            wb_buffer_printf(out, "\n%*s", 2 * depth + 2, "");
        if (object) {
            dump_string(out, child->key, style);
            wb_buffer_put(out, ": ", style == WB_JSON_TIGHT ? 1 : 2);
        }
        dump_value(out, child, style, depth + 1);
    }
    if (style == WB_JSON_FILE && parent->first)
        wb_buffer_printf(out, "\n%*s", 2 * depth, "");
    wb_buffer_put(out, object ? "}" : "]", 1);
}

static void dump_value(wb_buffer *out, const wb_json *value, wb_json_style style, int depth) {
    static const char *const words[] = {
        [WB_JSON_NULL] = "null", [WB_JSON_FALSE] = "false", [WB_JSON_TRUE] = "true"};
    double number;
    if (value->type == WB_JSON_STRING)
        dump_string(out, value->text, style);
    else if (value->type == WB_JSON_ARRAY || value->type == WB_JSON_OBJECT)
        dump_children(out, value, style, depth);
    else if (value->type != WB_JSON_NUMBER)
        wb_buffer_put_str(out, wb_cstr(words[value->type]));
    else if (!wb_json_is_integer(value) && wb_json_to_double(value, &number))
        wb_json_put_number(out, number, false);
    else
        wb_buffer_put_str(out, value->text);
}

void wb_json_dump(wb_buffer *out, const wb_json *value, wb_json_style style) {
    out->failed |= !value;
    if (value)
        dump_value(out, value, style, 0);
    if (style == WB_JSON_FILE)
        wb_buffer_put(out, "\n", 1);
}
