/* Several files as one model: a folder, an index and shards. The input is a run of files, each with
 * its name on the first line and MARK after its bytes. */
#include "fuzz.h"

#include "base/text.h"
#include "os/path.h"

#define MARK "\n====\n"

enum { MOST_FILES = 6 };

/* Gives the last file's path, or NULL. */
static const char *write_files(wb_arena *arena, wb_str rest) {
    const char *last = NULL;
    size_t end;
    for (int i = 0; i < MOST_FILES && (end = wb_str_find(rest, MARK)) != SIZE_MAX; i++) {
        wb_str file = {rest.data, end};
        size_t line = wb_str_find(file, "\n");
        if (line != SIZE_MAX)
            last = named_file(arena, (wb_str){file.data, line}, wb_str_after(file, line + 1));
        rest = wb_str_after(rest, end + strlen(MARK));
    }
    return last;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    wb_arena arena = {0};
    const char *folder = wb_path_folder(&arena, scratch_path(SCRATCH_INPUT));
    const char *last = write_files(&arena, (wb_str){(const char *)data, size});
    accepted_inputs += explore_path(folder, NULL, size);
    if (last)
        explore_path(last, NULL, size + 1);
    clear_scratch();
    wb_arena_free(&arena);
    return 0;
}
