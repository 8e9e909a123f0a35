/* The targets' files. Set TMPDIR to a folder in memory, such as /dev/shm, for speed. */
#include "fuzz.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

#include "base/text.h"
#include "os/path.h"

#define MARK "\n====\n"

static char folder[PATH_MAX / 2];

void clear_scratch(void) {
    wb_arena arena = {0};
    wb_listing listing;
    wb_error err;
    REQUIRE(wb_folder_list(&arena, folder, &listing, &err) == WB_OK);
    for (size_t i = 0; i < listing.count; i++)
        REQUIRE(remove(wb_path_join(&arena, folder, wb_cstr(listing.names[i]))) == 0);
    wb_arena_free(&arena);
}

static void remove_folder(void) {
    clear_scratch();
    rmdir(folder);
}

const char *scratch_path(scratch_file which) {
    static char paths[SCRATCH_OUTPUT + 1][PATH_MAX];
    if (!folder[0]) {
        const char *parent = getenv("TMPDIR");
        snprintf(folder, sizeof folder, "%s/weightbox-fuzz-XXXXXX", parent ? parent : "/tmp");
        REQUIRE(mkdtemp(folder));
        atexit(remove_folder);
        snprintf(paths[SCRATCH_INPUT], PATH_MAX, "%s/input", folder);
        snprintf(paths[SCRATCH_OUTPUT], PATH_MAX, "%s/output", folder);
    }
    return paths[which];
}

static const char *write_file(const char *path, const void *data, size_t size) {
    int fd = open(path, O_WRONLY | O_CREAT, 0600);
    REQUIRE(fd >= 0 && write(fd, data, size) == (ssize_t)size);
    REQUIRE(ftruncate(fd, (off_t)size) == 0 && close(fd) == 0);
    return path;
}

const char *input_file(const uint8_t *data, size_t size) {
    return write_file(scratch_path(SCRATCH_INPUT), data, size);
}

const char *named_file(wb_arena *arena, wb_str name, wb_str bytes) {
    if (name.size > NAME_MAX || !wb_path_is_plain_name(name))
        return NULL;
    const char *beside = wb_path_folder(arena, scratch_path(SCRATCH_INPUT));
    return write_file(wb_path_join(arena, beside, name), bytes.data, bytes.size);
}

bool next_file(wb_str *rest, wb_str *name, wb_str *bytes) {
    size_t end = wb_str_find(*rest, MARK);
    if (end == SIZE_MAX)
        return false;
    wb_str file = {rest->data, end};
    size_t line = wb_str_find(*rest, "\n");
    *name = (wb_str){file.data, line};
    *bytes = wb_str_after(file, line < end ? line + 1 : end);
    *rest = wb_str_after(*rest, end + strlen(MARK));
    return true;
}
