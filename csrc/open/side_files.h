/* Side files: the config, tokenizer and other files that go with a folder's weights. */
#ifndef WB_OPEN_SIDE_FILES_H
#define WB_OPEN_SIDE_FILES_H

#include "model/model.h"
#include "os/path.h"

/* wb_is_side_file, for a path in a folder with these entries at its top. */
bool wb_is_side_file_of(const wb_listing *top, wb_str path);
/* Their paths inside the folder. */
WB_CHECKED wb_status wb_list_side_files(wb_arena *arena, const char *folder, wb_listing *out,
                                        wb_error *err);

/* All of one, or of an index. A JSON file is cleaned of its editor's marks. */
WB_CHECKED wb_status wb_read_side_file(wb_arena *arena, const char *path, wb_str *out,
                                       wb_error *err);
WB_CHECKED wb_status wb_read_side_file_in(const wb_tree *tree, wb_arena *arena, const char *path,
                                          wb_str *out, wb_error *err);
/* Puts those of the folder's that the model lacks in its WB_FILES. A tree's are deferred, but for
 * the configs that say what the tensors are. */
WB_CHECKED wb_status wb_add_side_files(wb_model *model, const char *folder,
                                       const wb_open_options *options, wb_error *err);

#endif
