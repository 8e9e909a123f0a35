/* A temporary working directory, whose whole contents can be saved, compared and put back. */
#ifndef WB_TESTS_WORKSPACE_H
#define WB_TESTS_WORKSPACE_H

#include "base/buffer.h"

void workspace_enter(void);
void workspace_leave(void);

/* Every name and byte in it. Free the result with wb_buffer_free. */
wb_buffer workspace_save(void);
bool workspace_is(const wb_buffer *saved);
/* An empty buffer clears it. */
void workspace_restore(const wb_buffer *saved);

#endif
