/* Runs a target over every file in the folder given, without libFuzzer. */
#include "fuzz.h"

#include "os/path.h"

static void replay_file(const char *path) {
    wb_file *file;
    wb_file_status status;
    wb_error err;
    fprintf(stderr, "%s\n", path);
    REQUIRE(wb_file_open(path, WB_READ, &file, &err) == WB_OK);
    REQUIRE(wb_file_stat(file, &status, &err) == WB_OK);
    uint8_t *data = malloc(status.size);
    REQUIRE(data && wb_file_read(file, 0, data, status.size, &err) == WB_OK);
    wb_file_close(file);
    LLVMFuzzerTestOneInput(data, status.size);
    free(data);
}

int main(int argc, char **argv) {
    wb_arena arena = {0};
    wb_listing listing;
    wb_error err;
    REQUIRE(argc == 2 && wb_folder_list(&arena, argv[1], &listing, &err) == WB_OK);
    for (size_t i = 0; i < listing.count; i++)
        replay_file(wb_path_join(&arena, argv[1], wb_cstr(listing.names[i])));
    wb_arena_free(&arena);
    /* A corpus that no longer gets past the checksums would test nothing. */
    fprintf(stderr, "%zu of %zu inputs were accepted\n", accepted_inputs, listing.count);
    REQUIRE(accepted_inputs > listing.count / 10);
    return 0;
}
