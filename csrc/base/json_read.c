#include "base/json.h"

#include <iconv.h>

#include "base/bytes.h"
#include "base/index.h"
#include "base/text.h"

typedef struct parser {
    wb_str text;
    size_t at, values;
    wb_arena *arena;
    wb_error *err;
    bool lenient;

    const wb_json_stream *stream;
    wb_str path[2]; /* the keys that lead from the root to the value being parsed */
    wb_json *spare; /* nodes for the child that is being streamed */
    size_t spare_count;
} parser;

static wb_status parse_value(parser *p, int depth, wb_json **out);

static wb_status refuse(const parser *p, const char *cause) {
    size_t line = 1;
    for (size_t i = 0; i < p->at && i < p->text.size; i++)
        line += p->text.data[i] == '\n';
    return wb_fail(p->err, WB_ERR_FORMAT, "invalid JSON at byte %zu, in line %zu: %s", p->at, line,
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
    const char *next = p->text.data + p->at, *end = p->text.data + p->text.size;
    while (next < end && (*next == ' ' || *next == '\n' || *next == '\r' || *next == '\t'))
        next++;
    p->at = (size_t)(next - p->text.data);
}

static bool accept_number(parser *p) {
    if (p->lenient && accept_word(p, "NaN"))
        return true;
    accept(p, '-');
    if (p->lenient && accept_word(p, "Infinity"))
        return true;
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

/* Joins the first half of a surrogate pair with the escape that follows it. */
static bool accept_second_half(parser *p, uint32_t *code_point) {
    size_t start = p->at;
    uint32_t high = *code_point, low;
    if (high >> 10 == 0x36 && accept_word(p, "\\u") && accept_hex4(p, &low) && low >> 10 == 0x37) {
        *code_point = 0x10000 + ((high & 0x3FF) << 10 | (low & 0x3FF));
        return true;
    }
    p->at = start;
    return false;
}

static bool accept_escape(parser *p, uint32_t *code_point) {
    static const char written[] = "\"\\/bfnrt", meant[] = "\"\\/\b\f\n\r\t";
    for (size_t i = 0; written[i]; i++) {
        if (accept(p, written[i])) {
            *code_point = (uint8_t)meant[i];
            return true;
        }
    }
    if (!accept(p, 'u') || !accept_hex4(p, code_point))
        return false;
    bool surrogate = *code_point >> 11 == 0x1B;
    return !surrogate || accept_second_half(p, code_point) || p->lenient;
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

/* Passes the characters that stand for themselves, which is nearly always all of a string. */
static void skip_plain(parser *p) {
    const uint8_t *bytes = (const uint8_t *)p->text.data;
    size_t at = p->at, step = 1;
    uint32_t code_point;
    while (step && at < p->text.size) {
        uint8_t c = bytes[at];
        if (c < 0x80)
            step = c >= 0x20 && c != '"' && c != '\\';
        else
            step = wb_utf8_next(wb_str_after(p->text, at), &code_point);
        at += step;
    }
    p->at = at;
}

static wb_status parse_string(parser *p, wb_str *out) {
    if (!accept(p, '"'))
        return refuse(p, "expected a string in double quotes");
    size_t start = p->at;
    skip_plain(p);
    *out = (wb_str){p->text.data + start, p->at - start};
    if (accept(p, '"'))
        return WB_OK;
    p->at = start;
    WB_TRY(walk_string(p, NULL, &out->size));
    char *decoded = wb_arena_alloc(p->arena, out->size, 1);
    if (!decoded)
        return wb_fail_memory(p->err);
    out->data = decoded;
    p->at = start;
    return walk_string(p, decoded, &out->size);
}

/* A large object's members so far. A small one is quicker to search. */
typedef struct members {
    wb_index positions;
    wb_buffer list; /* of wb_json pointers */
} members;

static wb_status find_earlier(const parser *p, const wb_json *object, wb_json *member,
                              members *seen, wb_json **out) {
    if (object->count <= 8) {
        *out = (wb_json *)wb_json_find(object, member->key);
        return WB_OK;
    }
    size_t position, count = seen->list.size / sizeof(wb_json *);
    WB_TRY(wb_index_reserve(&seen->positions, object->count, p->err));
    WB_TRY(wb_index_add(&seen->positions, member->key, count, &position, p->err));
    wb_buffer_put(&seen->list, &member, sizeof(wb_json *));
    WB_TRY(wb_buffer_check(&seen->list, p->err));
    *out = position == WB_ABSENT ? member : ((wb_json **)seen->list.data)[position];
    return WB_OK;
}

static wb_status settle_repeats(const parser *p, wb_json *object, members *seen) {
    for (wb_json **link = &object->first; *link;) {
        wb_json *member = *link, *earlier;
        WB_TRY(find_earlier(p, object, member, seen, &earlier));
        if (earlier == member) {
            object->last = member;
            link = &member->next;
            continue;
        }
        if (!p->lenient)
            return wb_fail(p->err, WB_ERR_FORMAT, "invalid JSON: the key '%.*s' is repeated",
                           WB_SHOW(member->key));
        *link = member->next;
        member->next = earlier->next;
        *earlier = *member;
        object->count--;
    }
    return WB_OK;
}

static wb_status check_keys(const parser *p, wb_json *object) {
    members seen = {0};
    wb_status status = settle_repeats(p, object, &seen);
    wb_index_free(&seen.positions);
    wb_buffer_free(&seen.list);
    return status;
}

/* Which of the stream's containers is the one at this depth, or WB_ABSENT. */
static size_t streamed_as(const parser *p, int depth) {
    const wb_json_stream *stream = p->stream;
    if (!stream || depth != (stream->within ? 3 : 2) ||
        (stream->within && !wb_str_is(p->path[0], stream->within)))
        return WB_ABSENT;
    for (size_t i = 0; i < WB_COUNT(stream->keys) && stream->keys[i]; i++)
        if (wb_str_is(p->path[depth - 2], stream->keys[i]))
            return i;
    return WB_ABSENT;
}

static wb_status parse_child(parser *p, int depth, bool has_key, wb_json **out) {
    wb_str key = {"", 0};
    if (has_key) {
        skip_space(p);
        WB_TRY(parse_string(p, &key));
        skip_space(p);
        if (!accept(p, ':'))
            return refuse(p, "expected ':'");
    }
    if (depth <= (int)WB_COUNT(p->path))
        p->path[depth - 1] = key;
    WB_TRY(parse_value(p, depth + 1, out));
    (*out)->key = key;
    skip_space(p);
    return WB_OK;
}

static wb_status stream_children(parser *p, int depth, bool have_keys, size_t which) {
    wb_json nodes[4], *child;
    wb_status status;
    do {
        p->spare = nodes;
        p->spare_count = WB_COUNT(nodes);
        status = parse_child(p, depth, have_keys, &child);
        if (!status)
            p->stream->take(p->stream->user, which, child);
    } while (!status && accept(p, ','));
    p->spare = NULL;
    p->spare_count = 0;
    return status;
}

static wb_status link_children(parser *p, int depth, wb_json *parent) {
    wb_json **link = &parent->first;
    do {
        WB_TRY(parse_child(p, depth, parent->type == WB_JSON_OBJECT, link));
        parent->last = *link;
        link = &(*link)->next;
        parent->count++;
    } while (accept(p, ','));
    return WB_OK;
}

static wb_status parse_children(parser *p, int depth, wb_json *parent) {
    bool object = parent->type == WB_JSON_OBJECT;
    int closer = object ? '}' : ']';
    skip_space(p);
    if (accept(p, closer))
        return WB_OK;
    size_t which = streamed_as(p, depth);
    WB_TRY(which == WB_ABSENT ? link_children(p, depth, parent)
                              : stream_children(p, depth, object, which));
    if (!accept(p, closer))
        return refuse(p, object ? "expected ',' or '}'" : "expected ',' or ']'");
    return object ? check_keys(p, parent) : WB_OK;
}

static wb_json *new_node(parser *p) {
    if (!p->spare_count)
        return wb_arena_alloc(p->arena, 1, sizeof(wb_json));
    wb_json *node = &p->spare[--p->spare_count];
    *node = (wb_json){0};
    return node;
}

static wb_status parse_value(parser *p, int depth, wb_json **out) {
    if (depth > WB_JSON_MAX_DEPTH)
        return refuse(p, "nested more than 64 deep");
    if (++p->values > WB_JSON_MAX_VALUES)
        return refuse(p, "more than 16,777,216 values");
    wb_json *value = *out = new_node(p);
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

static wb_status parse(parser p, const wb_json **out) {
    wb_json *root;
    if (!p.text.size)
        p.text = wb_cstr("");
    WB_TRY(parse_value(&p, 1, &root));
    skip_space(&p);
    if (p.at != p.text.size)
        return refuse(&p, "more text after the value");
    *out = root;
    return WB_OK;
}

wb_status wb_json_parse(wb_str text, wb_arena *arena, const wb_json **out, wb_error *err) {
    return parse((parser){.text = text, .arena = arena, .err = err}, out);
}

wb_status wb_json_load(wb_str text, wb_arena *arena, const wb_json **out, wb_error *err) {
    return wb_json_load_streaming(text, NULL, arena, out, err);
}

wb_status wb_json_load_streaming(wb_str text, const wb_json_stream *stream, wb_arena *arena,
                                 const wb_json **out, wb_error *err) {
    WB_TRY(wb_json_clean(&text, arena, err));
    return parse(
        (parser){.text = text, .arena = arena, .err = err, .lenient = true, .stream = stream}, out);
}

/* JSON starts with ASCII or a byte-order mark, so its first bytes tell. NULL means UTF-8. */
static const char *wide_encoding(wb_str text) {
    uint32_t first = text.size >= 4 ? wb_load_u32(text.data) : UINT32_MAX;
    if (first >> 16 == 0)
        return "UTF-32LE";
    if ((first & 0xFFFF) == 0)
        return "UTF-32BE";
    if (wb_str_starts_with(text, "\xFE\xFF") || (text.size > 1 && !text.data[0]))
        return "UTF-16BE";
    if (wb_str_starts_with(text, "\xFF\xFE") || (text.size > 1 && !text.data[1]))
        return "UTF-16LE";
    return NULL;
}

static wb_status to_utf8(wb_str *text, const char *encoding, wb_arena *arena, wb_error *err) {
    size_t left = text->size, room = 2 * text->size;
    char *from = (char *)text->data, *utf8 = wb_arena_alloc(arena, room, 1), *to = utf8;
    if (!utf8)
        return wb_fail_memory(err);
    iconv_t converter = iconv_open("UTF-8", encoding);
    if ((intptr_t)converter == -1)
        return wb_fail(err, WB_ERR_UNSUPPORTED, "%s cannot be read here: save it as UTF-8",
                       encoding);
    iconv(converter, &from, &left, &to, &room);
    iconv_close(converter);
    if (left)
        return wb_fail(err, WB_ERR_FORMAT, "invalid %.6s at byte %zu", encoding, text->size - left);
    *text = (wb_str){utf8, (size_t)(to - utf8)};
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
    const char *encoding = wide_encoding(*text);
    if (encoding)
        WB_TRY(to_utf8(text, encoding, arena, err));
    if (wb_str_starts_with(*text, "\xEF\xBB\xBF"))
        *text = wb_str_after(*text, 3);
    return drop_carriage_returns(text, arena, err);
}
