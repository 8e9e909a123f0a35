/* Paths and folders. Strings come from the caller's arena; NULL means that memory ran out. */
#ifndef WB_OS_PATH_H
#define WB_OS_PATH_H

#include "base/arena.h"

const char *wb_path_name(const char *path); /* what follows the last slash */
const char *wb_path_folder(wb_arena *arena, const char *path);
const char *wb_path_join(wb_arena *arena, const char *folder, wb_str name);
bool wb_path_same_folder(const char *a, const char *b); /* by their text */
/* Whether a name from a file stays inside the folder that it is joined to. */
bool wb_path_is_plain_name(wb_str name);
/* The same for plain names joined by slashes. */
bool wb_path_is_inside(wb_str path);

bool wb_path_exists(const char *path);
bool wb_path_is_file(const char *path);
bool wb_path_is_folder(const char *path);
/* Keeps symbolic links as they are. */
WB_CHECKED wb_status wb_path_absolute(wb_arena *arena, const char *path, const char **out,
                                      wb_error *err);
/* Where a write to `path` has to go: through its links, and never into the Hugging Face cache,
 * whose files are shared and named by their hash. The file need not exist. */
WB_CHECKED wb_status wb_path_for_writing(wb_arena *arena, const char *path, const char **out,
                                         wb_error *err);
/* The same for a file of a set or a folder, whose own folder may not exist yet. A link into the
 * cache, as a copied snapshot has, is itself replaced. */
WB_CHECKED wb_status wb_path_for_member(wb_arena *arena, const char *path, const char **out,
                                        wb_error *err);
WB_CHECKED wb_status wb_path_remove(const char *path, wb_error *err); /* or an empty folder */

typedef struct wb_listing {
    const char **names; /* sorted */
    size_t count;
} wb_listing;

WB_CHECKED wb_status wb_folder_list(wb_arena *arena, const char *folder, wb_listing *out,
                                    wb_error *err);
WB_CHECKED wb_status wb_folder_create(const char *folder, wb_error *err);
/* A descriptor for the folder that holds `path`, or -1 with errno set. */
int wb_path_open_folder(const char *path);
/* Makes durable the entry that names `path` in its folder. */
WB_CHECKED wb_status wb_path_sync_entry(const char *path, wb_error *err);

#endif
