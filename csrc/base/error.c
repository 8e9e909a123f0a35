#include "base/error.h"

#include <stdio.h>
#include <string.h>

#include "base/text.h"

enum {
    MESSAGE_SIZE = sizeof(((wb_error *)0)->message),
    RAW_SIZE = 10 << 10, /* two of the longest paths, and a cause */
    KEPT_START = 200,
};

const char *wb_version(void) {
    return WB_VERSION;
}

static bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

/* Paths come first and the cause last, so a message that is too long loses its middle. */
static void store(wb_error *err, const char *raw) {
    char text[RAW_SIZE];
    wb_text_printable(wb_cstr(raw), text, sizeof text);
    size_t size = strlen(text);
    if (size < MESSAGE_SIZE) {
        memcpy(err->message, text, size + 1);
        return;
    }
    int start = KEPT_START;
    const char *end = text + size - (MESSAGE_SIZE - KEPT_START - sizeof "...");
    while (continues_character(text[start]))
        start--;
    while (continues_character(*end))
        end++;
    memcpy(err->message, text, (size_t)start);
    memcpy(err->message + start, "...", 3);
    memcpy(err->message + start + 3, end, strlen(end) + 1);
}

static void join(wb_error *err, const char *head, const char *between, const char *tail) {
    char raw[RAW_SIZE + MESSAGE_SIZE + 2];
    snprintf(raw, sizeof raw, "%s%s%s", head, between, tail);
    store(err, raw);
}

void wb_error_set_list(wb_error *err, wb_status status, const char *format, va_list args) {
    char raw[RAW_SIZE];
    vsnprintf(raw, sizeof raw, format, args);
    *err = (wb_error){.status = status};
    store(err, raw);
}

void wb_error_set(wb_error *err, wb_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    wb_error_set_list(err, status, format, args);
    va_end(args);
}

void wb_error_set_os(wb_error *err, int os_errno, const char *format, ...) {
    va_list args;
    va_start(args, format);
    wb_error_set_list(err, WB_ERR_IO, format, args);
    va_end(args);
    join(err, err->message, ": ", strerror(os_errno));
    err->os_errno = os_errno;
    err->internal |= WB_NAMES_FILE;
}

void wb_error_prefix(wb_error *err, const char *format, ...) {
    wb_error head;
    va_list args;
    va_start(args, format);
    wb_error_set_list(&head, err->status, format, args);
    va_end(args);
    size_t size = strlen(head.message);
    if (strncmp(err->message, head.message, size) != 0 || err->message[size] != ':')
        join(err, head.message, ": ", err->message);
}

void wb_error_name_file(wb_error *err, const char *path) {
    if (!(err->internal & WB_NAMES_FILE))
        wb_error_prefix(err, "%s", path);
    err->internal |= WB_NAMES_FILE;
}

void wb_error_name_tensor(wb_error *err, wb_str name) {
    if ((err->internal & WB_NAMES_TENSOR) || name.size == 0)
        return;
    wb_error_prefix(err, "tensor '%.*s'", WB_SHOW(name));
    err->internal |= WB_NAMES_TENSOR;
}

wb_hint wb_hint_for_tensor(const char *option, wb_str name, const char *value) {
    wb_hint hint = WB_HINT(option, value);
    wb_text_printable(name, hint.tensor, sizeof hint.tensor);
    return hint;
}

void wb_hint_spell(wb_hint *hint, char out[WB_HINT_TEXT]) {
    const char *value = hint->value ? hint->value : "";
    if (hint->tensor[0])
        snprintf(out, WB_HINT_TEXT, "%s={'%s': \"%s\"}", hint->option, hint->tensor, value);
    else if (strcmp(value, "true") == 0 || strcmp(value, "false") == 0)
        snprintf(out, WB_HINT_TEXT, "%s=%s", hint->option, value[0] == 't' ? "True" : "False");
    else if (strspn(value, "0123456789") == strlen(value))
        snprintf(out, WB_HINT_TEXT, "%s=%s", hint->option, value);
    else
        snprintf(out, WB_HINT_TEXT, "%s=\"%s\"", hint->option, value);
    hint->size = strlen(out);
}

void wb_error_hint(wb_error *err, wb_hint hint) {
    char spelled[WB_HINT_TEXT];
    wb_hint_spell(&hint, spelled);
    join(err, err->message, " ", spelled);
    err->hint = hint;
}
