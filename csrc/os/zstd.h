/* The system's libzstd, loaded when it is first needed so that building takes no package. */
#ifndef WB_OS_ZSTD_H
#define WB_OS_ZSTD_H

#include "base/error.h"

/* The calls of zstd's stable interface that bear these names. */
typedef struct wb_zstd {
    size_t (*compress)(void *out, size_t capacity, const void *data, size_t size, int level);
    size_t (*decompress)(void *out, size_t capacity, const void *data, size_t size);
    unsigned (*is_error)(size_t result);
    const char *(*error_name)(size_t result);
} wb_zstd;

/* WB_ERR_UNSUPPORTED, naming the package to install, if the library is missing. */
WB_CHECKED wb_status wb_zstd_load(wb_zstd *out, wb_error *err);

#endif
