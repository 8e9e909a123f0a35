#include "base/base64.h"

#include "base/bytes.h"

static const char alphabet[] = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

void wb_base64_encode(wb_buffer *out, wb_str bytes) {
    for (size_t at = 0; at < bytes.size; at += 3) {
        size_t taken = wb_min(bytes.size - at, 3);
        uint32_t group = 0;
        memcpy(&group, bytes.data + at, taken);
        group = __builtin_bswap32(group);
        char digits[4] = {'=', '=', '=', '='};
        for (size_t i = 0; i <= taken; i++)
            digits[i] = alphabet[group >> (26 - 6 * i) & 63];
        wb_buffer_put(out, digits, sizeof digits);
    }
}

bool wb_base64_decode(wb_buffer *out, wb_str text) {
    while (text.size && text.data[text.size - 1] == '=')
        text.size--;
    uint32_t bits = 0;
    int pending = 0;
    for (size_t i = 0; i < text.size; i++) {
        const char *digit = text.data[i] ? strchr(alphabet, text.data[i]) : NULL;
        if (!digit)
            return false;
        bits = bits << 6 | (uint32_t)(digit - alphabet);
        pending += 6;
        if (pending >= 8) {
            pending -= 8;
            wb_buffer_put_uint(out, bits >> pending, 1);
        }
    }
    return pending < 6;
}
