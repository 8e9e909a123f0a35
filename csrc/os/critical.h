/* One lock for the whole process, held for a few instructions and never across a call. A fork waits
 * for it, so a child never finds it taken. */
#ifndef WB_OS_CRITICAL_H
#define WB_OS_CRITICAL_H

void wb_critical_enter(void);
void wb_critical_leave(void);

#endif
