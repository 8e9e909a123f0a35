#include "base/json.h"

#include "base/bytes.h"
#include "base/index.h"
#include "base/text.h"

typedef struct parser {
    wb_str text;
    size_t at, values;
    wb_arena *arena;
    wb_error *err;
} parser;

static wb_status parse_value(parser *p, int depth, wb_json **out);

static wb_status refuse(const parser *p, const char *cause) {
    return wb_fail(p->err, WB_ERR_FORMAT, "invalid JSON at byte %zu: %s", p->at,
                   p->at < p->text.size ? cause : "the text ends too early");
}

static int peek(const parser *p) {
    return p->at < p->text.size ? (uint8_t)p->text.data[p->at] : -1;
}

static bool accept(parser *p, int wanted) {
    bool found = peek(p) == wanted;
    p->at += found;
    return found;
}

static bool accept_word(parser *p, const char *word) {
    bool found = wb_str_starts_with(wb_str_after(p->text, p->at), word);
    p->at += found ? strlen(word) : 0;
    return found;
}

static bool accept_digits(parser *p) {
    size_t start = p->at;
    while (peek(p) >= '0' && peek(p) <= '9')
        p->at++;
    return p->at > start;
}

static void skip_space(parser *p) {
    for (int c = peek(p); c == ' ' || c == '\n' || c == '\r' || c == '\t'; c = peek(p))
        p->at++;
}

static bool accept_number(parser *p) {
    accept(p, '-');
    if (!accept(p, '0') && !accept_digits(p))
        return false;
    if (accept(p, '.') && !accept_digits(p))
        return false;
    if (!accept(p, 'e') && !accept(p, 'E'))
        return true;
    if (!accept(p, '+'))
        accept(p, '-');
    return accept_digits(p);
}

static bool accept_hex4(parser *p, uint32_t *unit) {
    *unit = 0;
    for (int i = 0; i < 4; i++, p->at++) {
        int c = peek(p), letter = (c | 0x20) - 'a';
        if ((c < '0' || c > '9') && (letter < 0 || letter > 5))
            return false;
        *unit = *unit << 4 | (uint32_t)(c <= '9' ? c - '0' : letter + 10);
    }
    return true;
}

static bool is_surrogate(uint32_t unit) {
    return unit >> 11 == 0x1B;
}

static bool join_surrogates(uint32_t high, uint32_t low, uint32_t *code_point) {
    *code_point = 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF));
    return high >> 10 == 0x36 && low >> 10 == 0x37;
}

static bool accept_escape(parser *p, uint32_t *code_point) {
    static const char written[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; written[i]; i++) {
        if (accept(p, written[i])) {
            *code_point = (uint8_t)meant[i];
            return true;
        }
    }
    uint32_t low;
    if (!accept(p, 'u') || !accept_hex4(p, code_point))
        return false;
    return !is_surrogate(*code_point) || (accept_word(p, "\\u") && accept_hex4(p, &low) &&
                                          join_surrogates(*code_point, low, code_point));
}

/* Walks a string to its closing quote, decoding it into `decoded` if that is given. */
static wb_status walk_string(parser *p, char *decoded, size_t *size) {
    char unused[4];
    for (*size = 0; !accept(p, '"');) {
        int c = peek(p);
        uint32_t code_point = (uint32_t)c;
        if (c < 0x20)
            return refuse(p, "a control character in a string");
        if (accept(p, '\\')) {
            if (!accept_escape(p, &code_point))
                return refuse(p, "a bad escape in a string");
        } else {
            size_t step = c < 0x80 ? 1 : wb_utf8_next(wb_str_after(p->text, p->at), &code_point);
            if (!step)
                return refuse(p, "the text is not UTF-8");
            p->at += step;
        }
        *size += !decoded && code_point < 0x80
                     ? 1
                     : wb_utf8_encode(code_point, decoded ? decoded + *size : unused);
    }
    return WB_OK;
}

static wb_status parse_string(parser *p, wb_str *out) {
    if (!accept(p, '"'))
        return refuse(p, "expected a string in double quotes");
    size_t start = p->at;
    WB_TRY(walk_string(p, NULL, &out->size));
    out->data = p->text.data + start;
    if (out->size == p->at - 1 - start) /* every escape is longer than what it stands for */
        return WB_OK;
    char *decoded = wb_arena_alloc(p->arena, out->size, 1);
    if (!decoded)
        return wb_fail_memory(p->err);
    out->data = decoded;
    p->at = start;
    return walk_string(p, decoded, &out->size);
}

static wb_status refuse_repeat(const parser *p, wb_str key) {
    return wb_fail(p->err, WB_ERR_FORMAT, "invalid JSON: the key '%.*s' is repeated", WB_SHOW(key));
}

static wb_status check_keys(const parser *p, const wb_json *object) {
    if (object->count <= 8) {
        WB_JSON_EACH(member, object) {
            for (const wb_json *later = member->next; later; later = later->next)
                if (wb_str_equal(member->key, later->key))
                    return refuse_repeat(p, member->key);
        }
        return WB_OK;
    }
    wb_index seen = {0};
    wb_status status = wb_index_reserve(&seen, object->count, p->err);
    for (const wb_json *member = object->first; member && !status; member = member->next) {
        size_t earlier;
        status = wb_index_add(&seen, member->key, 0, &earlier, p->err);
        if (!status && earlier != WB_ABSENT)
            status = refuse_repeat(p, member->key);
    }
    wb_index_free(&seen);
    return status;
}

static wb_status parse_children(parser *p, int depth, wb_json *parent) {
    bool object = parent->type == WB_JSON_OBJECT;
    int closer = object ? '}' : ']';
    skip_space(p);
    if (accept(p, closer))
        return WB_OK;
    wb_json **link = &parent->first;
    do {
        wb_str key = {"", 0};
        if (object) {
            skip_space(p);
            WB_TRY(parse_string(p, &key));
            skip_space(p);
            if (!accept(p, ':'))
                return refuse(p, "expected ':'");
        }
        WB_TRY(parse_value(p, depth + 1, link));
        (*link)->key = key;
        link = &(*link)->next;
        parent->count++;
        skip_space(p);
    } while (accept(p, ','));
    if (!accept(p, closer))
        return refuse(p, object ? "expected ',' or '}'" : "expected ',' or ']'");
    return object ? check_keys(p, parent) : WB_OK;
}

static wb_status parse_value(parser *p, int depth, wb_json **out) {
    if (depth > WB_JSON_MAX_DEPTH)
        return refuse(p, "nested more than 64 deep");
    if (++p->values > WB_JSON_MAX_VALUES)
        return refuse(p, "more than 16,777,216 values");
    wb_json *value = *out = wb_arena_alloc(p->arena, 1, sizeof *value);
    if (!value)
        return wb_fail_memory(p->err);
    skip_space(p);
    size_t start = p->at;
    int first = peek(p);
    if (first == '"') {
        value->type = WB_JSON_STRING;
        return parse_string(p, &value->text);
    }
    if (accept(p, '{') || accept(p, '[')) {
        value->type = first == '{' ? WB_JSON_OBJECT : WB_JSON_ARRAY;
        WB_TRY(parse_children(p, depth, value));
    } else if (accept_number(p)) {
        value->type = WB_JSON_NUMBER;
    } else if (p->at == start && (accept_word(p, "true") || accept_word(p, "false"))) {
        value->type = first == 't' ? WB_JSON_TRUE : WB_JSON_FALSE;
    } else if (p->at != start || !accept_word(p, "null")) {
        return refuse(p, "expected a value");
    }
    value->text = (wb_str){p->text.data + start, p->at - start};
    return WB_OK;
}

wb_status wb_json_parse(wb_str text, wb_arena *arena, const wb_json **out, wb_error *err) {
    parser p = {text.size ? text : wb_cstr(""), 0, 0, arena, err};
    wb_json *root;
    WB_TRY(parse_value(&p, 1, &root));
    skip_space(&p);
    if (p.at != text.size)
        return refuse(&p, "more text after the value");
    *out = root;
    return WB_OK;
}

static uint32_t utf16_unit(wb_str bytes, size_t at, bool big_endian) {
    uint16_t unit = at + 2 <= bytes.size ? wb_load_u16(bytes.data + at) : 0xDC00;
    return big_endian && at + 2 <= bytes.size ? __builtin_bswap16(unit) : unit;
}

static wb_status from_utf16(wb_str *text, bool big_endian, wb_arena *arena, wb_error *err) {
    char *utf8 = wb_arena_alloc(arena, text->size / 2 + 1, 3);
    if (!utf8)
        return wb_fail_memory(err);
    size_t size = 0;
    for (size_t at = 0; at < text->size; at += 2) {
        uint32_t code_point = utf16_unit(*text, at, big_endian);
        if (is_surrogate(code_point)) {
            at += 2;
            if (at + 2 > text->size ||
                !join_surrogates(code_point, utf16_unit(*text, at, big_endian), &code_point))
                return wb_fail(err, WB_ERR_FORMAT, "invalid UTF-16 at byte %zu", at - 2);
        }
        size += wb_utf8_encode(code_point, utf8 + size);
    }
    *text = (wb_str){utf8, size};
    return WB_OK;
}

static wb_status drop_carriage_returns(wb_str *text, wb_arena *arena, wb_error *err) {
    if (!text->size || !memchr(text->data, '\r', text->size))
        return WB_OK;
    char *kept = wb_arena_alloc(arena, text->size, 1);
    if (!kept)
        return wb_fail_memory(err);
    size_t size = 0;
    for (size_t i = 0; i < text->size; i++)
        if (!wb_str_starts_with(wb_str_after(*text, i), "\r\n"))
            kept[size++] = text->data[i];
    *text = (wb_str){kept, size};
    return WB_OK;
}

wb_status wb_json_clean(wb_str *text, wb_arena *arena, wb_error *err) {
    /* JSON starts with ASCII, so a zero byte gives UTF-16 away even without the mark. */
    bool big = wb_str_starts_with(*text, "\xFE\xFF") || (text->size > 1 && !text->data[0]);
    bool little = wb_str_starts_with(*text, "\xFF\xFE") || (text->size > 1 && !text->data[1]);
    if (big || little)
        WB_TRY(from_utf16(text, big, arena, err));
    if (wb_str_starts_with(*text, "\xEF\xBB\xBF"))
        *text = wb_str_after(*text, 3);
    return drop_carriage_returns(text, arena, err);
}

bool wb_json_is(const wb_json *value, wb_json_type type) {
    return value && value->type == type;
}

const wb_json *wb_json_get(const wb_json *object, const char *key) {
    if (!wb_json_is(object, WB_JSON_OBJECT))
        return NULL;
    WB_JSON_EACH(member, object) {
        if (wb_str_is(member->key, key))
            return member;
    }
    return NULL;
}

bool wb_json_to_u64(const wb_json *value, uint64_t *out) {
    return wb_json_is(value, WB_JSON_NUMBER) && wb_str_to_u64(value->text, out);
}
