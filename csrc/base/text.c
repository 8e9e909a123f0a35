#include "base/text.h"

#include "base/bytes.h"

wb_str wb_cstr(const char *text) {
    return text ? (wb_str){text, strlen(text)} : (wb_str){"", 0};
}

int wb_str_compare(wb_str a, wb_str b) {
    size_t shared = wb_min(a.size, b.size);
    int order = shared ? memcmp(a.data, b.data, shared) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

bool wb_str_starts_with(wb_str text, const char *prefix) {
    size_t size = strlen(prefix);
    return text.size >= size && wb_str_is((wb_str){text.data, size}, prefix);
}

bool wb_str_ends_with(wb_str text, const char *suffix) {
    size_t size = strlen(suffix);
    return text.size >= size && wb_str_is(wb_str_after(text, text.size - size), suffix);
}

size_t wb_str_find(wb_str text, const char *needle) {
    size_t size = strlen(needle);
    for (size_t at = 0; at + size <= text.size; at++)
        if (memcmp(text.data + at, needle, size) == 0)
            return at;
    return SIZE_MAX;
}

bool wb_str_is_caseless(wb_str text, const char *lower_case) {
    if (text.size != strlen(lower_case))
        return false;
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        if ((c >= 'A' && c <= 'Z' ? c + ('a' - 'A') : c) != lower_case[i])
            return false;
    }
    return true;
}

bool wb_str_to_u64(wb_str digits, uint64_t *out) {
    *out = 0;
    for (size_t i = 0; i < digits.size; i++) {
        unsigned digit = (unsigned)digits.data[i] - '0';
        if (digit > 9 || !wb_mul(*out, 10, out) || !wb_add(*out, digit, out))
            return false;
    }
    return digits.size > 0;
}

size_t wb_str_distance(wb_str a, wb_str b, size_t limit) {
    size_t row[257];
    if (b.size >= WB_COUNT(row) || wb_max(a.size, b.size) - wb_min(a.size, b.size) > limit)
        return limit + 1;
    for (size_t j = 0; j <= b.size; j++)
        row[j] = j;
    for (size_t i = 0; i < a.size; i++) {
        size_t diagonal = row[0]++, best = row[0];
        for (size_t j = 0; j < b.size; j++) {
            size_t substituted = diagonal + (a.data[i] != b.data[j]);
            diagonal = row[j + 1];
            row[j + 1] = wb_min(substituted, wb_min(row[j], row[j + 1]) + 1);
            best = wb_min(best, row[j + 1]);
        }
        if (best > limit)
            return limit + 1;
    }
    return wb_min(row[b.size], limit + 1);
}

size_t wb_utf8_next(wb_str text, uint32_t *code_point) {
    static const uint32_t smallest[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text.data;
    if (text.size == 0)
        return 0;
    if (bytes[0] < 0x80) {
        *code_point = bytes[0];
        return 1;
    }
    size_t size = bytes[0] >= 0xF0 ? 4 : bytes[0] >= 0xE0 ? 3 : 2;
    if (bytes[0] < 0xC0 || bytes[0] > 0xF4 || size > text.size)
        return 0;
    uint32_t value = bytes[0] & (0x7Fu >> size);
    for (size_t i = 1; i < size; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        value = value << 6 | (bytes[i] & 0x3Fu);
    }
    if (value < smallest[size] || value > 0x10FFFF || (value >= 0xD800 && value < 0xE000))
        return 0;
    *code_point = value;
    return size;
}

size_t wb_utf8_encode(uint32_t code_point, char out[4]) {
    static const uint8_t lead[] = {0, 0, 0xC0, 0xE0, 0xF0};
    size_t size = code_point < 0x80 ? 1 : code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
    for (size_t i = size - 1; i > 0; i--, code_point >>= 6)
        out[i] = (char)(0x80 | (code_point & 0x3F));
    out[0] = (char)(lead[size] | code_point);
    return size;
}

bool wb_utf8_valid(wb_str text) {
    while (text.size) {
        uint32_t ignored;
        size_t size = wb_utf8_next(text, &ignored);
        if (!size)
            return false;
        text = wb_str_after(text, size);
    }
    return true;
}

void wb_text_printable(wb_str text, char *out, size_t capacity) {
    size_t used = 0;
    while (text.size && used + 5 <= capacity) {
        uint32_t code_point = 0;
        size_t size = wb_utf8_next(text, &code_point);
        if (code_point < 0x20 || (code_point >= 0x7F && code_point < 0xA0)) {
            out[used++] = '\\';
            out[used++] = 'x';
            wb_hex(text.data, 1, out + used);
            used += 2;
            size = 1;
        } else {
            memcpy(out + used, text.data, size);
            used += size;
        }
        text = wb_str_after(text, size);
    }
    out[used] = '\0';
}

void wb_hex(const void *bytes, size_t size, char *out) {
    static const char digits[] = "0123456789abcdef";
    for (const uint8_t *byte = bytes; size--; byte++) {
        *out++ = digits[*byte >> 4];
        *out++ = digits[*byte & 15];
    }
    *out = '\0';
}
