/* Several files as one model: a folder, an index and shards. The input is a run of files. */
#include "fuzz.h"

#include "os/path.h"

enum { MOST_FILES = 6 };

/* Gives the last file's path, or NULL. */
static const char *write_files(wb_arena *arena, wb_str rest) {
    const char *last = NULL;
    wb_str name, bytes;
    for (int i = 0; i < MOST_FILES && next_file(&rest, &name, &bytes); i++)
        last = named_file(arena, name, bytes);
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
