#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"

enum { MESSAGE_SIZE = sizeof(((wb_error *)0)->message) };

const char *wb_version(void) {
    return WB_VERSION;
}

static void format_printable(char out[MESSAGE_SIZE], const char *format, va_list args) {
    char raw[MESSAGE_SIZE];
    vsnprintf(raw, sizeof raw, format, args);
    wb_text_printable(wb_cstr(raw), out, MESSAGE_SIZE);
}

static void join(wb_error *err, const char *head, const char *tail) {
    char raw[2 * MESSAGE_SIZE + 2];
    snprintf(raw, sizeof raw, "%s: %s", head, tail);
    wb_text_printable(wb_cstr(raw), err->message, MESSAGE_SIZE);
}

void wb_error_set(wb_error *err, wb_status status, const char *format, ...) {
    va_list args;
    va_start(args, format);
    format_printable(err->message, format, args);
    va_end(args);
    err->status = status;
    err->os_errno = 0;
}

void wb_error_set_os(wb_error *err, int os_errno, const char *format, ...) {
    char head[MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    format_printable(head, format, args);
    va_end(args);
    join(err, head, strerror(os_errno));
    err->status = WB_ERR_IO;
    err->os_errno = os_errno;
}

void wb_error_prefix(wb_error *err, const char *format, ...) {
    char head[MESSAGE_SIZE];
    va_list args;
    va_start(args, format);
    format_printable(head, format, args);
    va_end(args);
    size_t size = strlen(head);
    if (strncmp(err->message, head, size) != 0 || err->message[size] != ':')
        join(err, head, err->message);
}
