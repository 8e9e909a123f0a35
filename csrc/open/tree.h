/* Where opening looks for files: in a caller's tree, or on the disk if the tree is NULL. A tree's
 * paths here start with its name. */
#ifndef WB_OPEN_TREE_H
#define WB_OPEN_TREE_H

#include "model/source.h"
#include "os/path.h"

/* A caller's path in that form, or on the disk an absolute one. */
WB_CHECKED wb_status wb_tree_locate(const wb_tree *tree, wb_arena *arena, const char *path,
                                    const char **out, wb_error *err);
bool wb_tree_is_folder(const wb_tree *tree, const char *path);
bool wb_tree_has(const wb_tree *tree, const char *path);
WB_CHECKED wb_status wb_tree_list(const wb_tree *tree, wb_arena *arena, const char *folder,
                                  wb_listing *out, wb_error *err);
WB_CHECKED wb_status wb_tree_open(const wb_tree *tree, const char *path, wb_file **out,
                                  wb_error *err);
/* The first `size` bytes of what that opened. Takes over the file. */
WB_CHECKED wb_status wb_tree_source(wb_file *file, uint64_t size, bool map, wb_source **out,
                                    wb_error *err);
/* A hint that this file, which may be missing or NULL, is about to be opened. */
void wb_tree_expect(const wb_tree *tree, const char *path);
/* Empty if the caller gave none. The tree must not be NULL. */
const char *wb_tree_model_name(const wb_tree *tree);

#endif
