/* Side files: the config, tokenizer and other files that go with a folder's weights. */
#ifndef WB_OPEN_SIDE_FILES_H
#define WB_OPEN_SIDE_FILES_H

#include "os/path.h"

/* Their paths inside the folder. */
WB_CHECKED wb_status wb_list_side_files(wb_arena *arena, const char *folder, wb_listing *out,
                                        wb_error *err);

#endif
