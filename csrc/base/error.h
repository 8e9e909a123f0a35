/* Filling in a wb_error. Nothing here allocates. */
#ifndef WB_BASE_ERROR_H
#define WB_BASE_ERROR_H

#include <stdarg.h>

#include "weightbox.h"

#define WB_PRINTF(format_at, first) __attribute__((format(printf, format_at, first)))

/* Returns at once, so use it only where the function owns nothing. */
#define WB_TRY(call)                    \
    do {                                \
        wb_status try_status_ = (call); \
        if (try_status_ != WB_OK)       \
            return try_status_;         \
    } while (0)

/* The arguments for "%.*s": a name from a file, cut to a length that leaves room for the cause. */
#define WB_SHOW(text) (int)((text).size < 200 ? (text).size : 200), ((text).size ? (text).data : "")

void wb_error_set(wb_error *err, wb_status status, const char *format, ...) WB_PRINTF(3, 4);
void wb_error_set_list(wb_error *err, wb_status status, const char *format, va_list args);
/* The message becomes "<formatted>: <strerror>". */
void wb_error_set_os(wb_error *err, int os_errno, const char *format, ...) WB_PRINTF(3, 4);
/* Puts "<formatted>: " before the message, unless it is already there. */
void wb_error_prefix(wb_error *err, const char *format, ...) WB_PRINTF(2, 3);
/* These two put the path, or "tensor '<name>'", before a message that does not have one yet. A
 * failed system call has named its file. */
void wb_error_name_file(wb_error *err, const char *path);
void wb_error_name_tensor(wb_error *err, wb_str name);

/* Both strings must be static. */
#define WB_HINT(option_, value_) ((wb_hint){.option = (option_), .value = (value_)})
enum { WB_HINT_TEXT = 320 };

wb_hint wb_hint_for_tensor(const char *option, wb_str name, const char *value);
/* Also sets the hint's size. */
void wb_hint_spell(wb_hint *hint, char out[WB_HINT_TEXT]);
/* Ends the message with a space and the option, so word it to lead up to that: "..., or pass". */
void wb_error_hint(wb_error *err, wb_hint hint);

/* Macros, so that compilers and analysers see which status comes back. */
#define wb_fail(err, status, ...) (wb_error_set(err, status, __VA_ARGS__), (wb_status)(status))
#define wb_fail_hint(err, status, hint, ...) \
    (wb_error_set(err, status, __VA_ARGS__), wb_error_hint(err, hint), (wb_status)(status))
#define wb_fail_os(err, os_errno, ...) (wb_error_set_os(err, os_errno, __VA_ARGS__), WB_ERR_IO)
#define wb_fail_memory(err) wb_fail(err, WB_ERR_MEMORY, "out of memory")

/* The bits of an error's `internal`: what its message names, so that it names each once. */
#define WB_NAMES_FILE 1u
#define WB_NAMES_TENSOR 2u

#endif
