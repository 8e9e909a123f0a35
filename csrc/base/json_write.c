/* Writing JSON, and the two conversions of numbers that must not follow the host's locale. */
#include "base/json.h"

#include <locale.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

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
