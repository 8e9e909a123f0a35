#include "workspace.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/cursor.h"
#include "base/text.h"
#include "check.h"
#include "os/file.h"
#include "os/path.h"
#include "wrap.h"

static char in_memory[] = "/dev/shm/weightbox-XXXXXX", on_disk[] = "/tmp/weightbox-XXXXXX";
static const char *root;

/* Records carry the time, and equal edits have to give equal bytes. */
WRAP(uint64_t, wb_unix_seconds, void) {
    return 1700000000;
}

void workspace_enter(void) {
    root = mkdtemp(in_memory) ? in_memory : mkdtemp(on_disk);
    CHECK(root && chdir(root) == 0);
}

void workspace_leave(void) {
    workspace_restore(&(wb_buffer){0});
    CHECK(rmdir(root) == 0);
}

/* A folder comes before its contents if `folders_first`, and else after them. */
static void walk(const char *folder, bool folders_first, void (*visit)(const char *, wb_buffer *),
                 wb_buffer *context) {
    wb_arena arena = {0};
    wb_listing listing;
    wb_error err;
    CHECK_OK(wb_folder_list(&arena, folder, &listing, &err));
    for (size_t i = 0; i < listing.count; i++) {
        const char *path = wb_path_join(&arena, folder, wb_cstr(listing.names[i]));
        if (folders_first)
            visit(path, context);
        if (wb_path_is_folder(path))
            walk(path, folders_first, visit, context);
        if (!folders_first)
            visit(path, context);
    }
    wb_arena_free(&arena);
}

/* The path with its NUL, whether it is a folder, and a file's bytes. */
static void save_entry(const char *path, wb_buffer *out) {
    wb_file_status status;
    wb_error err;
    CHECK_OK(wb_path_stat(path, &status, &err));
    wb_buffer_put_prefixed(out, (wb_str){path, strlen(path) + 1}, 2);
    wb_buffer_put_uint(out, status.is_folder, 1);
    if (status.is_folder)
        return;
    wb_buffer_put_uint(out, status.size, 8);
    FILE *file = fopen(path, "rb");
    CHECK(file && fread(wb_buffer_grow(out, status.size), 1, status.size, file) == status.size);
    CHECK(fclose(file) == 0);
}

wb_buffer workspace_save(void) {
    wb_buffer saved = {0};
    walk(".", true, save_entry, &saved);
    CHECK(!saved.failed);
    return saved;
}

bool workspace_is(const wb_buffer *saved) {
    wb_buffer now = workspace_save();
    bool same = wb_str_equal(wb_buffer_str(&now), wb_buffer_str(saved));
    wb_buffer_free(&now);
    return same;
}

static void remove_entry(const char *path, wb_buffer *unused) {
    (void)unused;
    CHECK(remove(path) == 0);
}

void workspace_restore(const wb_buffer *saved) {
    walk(".", false, remove_entry, NULL);
    for (wb_cursor rest = wb_cursor_over(wb_buffer_str(saved)); wb_cursor_left(&rest);) {
        const char *path = wb_cursor_prefixed(&rest, 2).data;
        if (wb_cursor_u8(&rest)) {
            CHECK(mkdir(path, 0777) == 0);
            continue;
        }
        wb_str contents = wb_cursor_prefixed(&rest, 8);
        FILE *file = fopen(path, "wb");
        CHECK(file && fwrite(contents.data, 1, contents.size, file) == contents.size);
        CHECK(fclose(file) == 0);
    }
}
