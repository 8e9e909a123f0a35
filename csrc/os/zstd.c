#include "os/zstd.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "os/system.h"

/* Threads that race here get the same handle, and it is never closed. */
static void *library(void) {
    static void *_Atomic loaded;
    void *handle = atomic_load(&loaded);
    for (const char *const *path = wb_system_zstd_paths; *path && !handle; path++) {
        handle = dlopen(*path, RTLD_NOW | RTLD_LOCAL);
        atomic_store(&loaded, handle);
    }
    return handle;
}

/* ISO C has no cast from an object pointer to a function pointer. */
static bool bind(void *handle, const char *name, void *function) {
    void *address = dlsym(handle, name);
    memcpy(function, (const void *)&address, sizeof address);
    return address != NULL;
}

wb_status wb_zstd_load(wb_zstd *out, wb_error *err) {
    void *handle = library();
    if (handle && bind(handle, "ZSTD_compress", (void *)&out->compress) &&
        bind(handle, "ZSTD_decompress", (void *)&out->decompress) &&
        bind(handle, "ZSTD_isError", (void *)&out->is_error) &&
        bind(handle, "ZSTD_getErrorName", (void *)&out->error_name))
        return WB_OK;
    return wb_fail_hint(err, WB_ERR_UNSUPPORTED, WB_HINT("compress", "false"),
                        "compressed deltas need %s, which is not installed: %s, or append with",
                        wb_system_zstd_paths[0], wb_system_zstd_advice);
}
