/* Starting a thread that the caller will join. */
#ifndef WB_OS_THREAD_H
#define WB_OS_THREAD_H

#include <pthread.h>
#include <stdbool.h>

/* It has an ample stack, and leaves asynchronous signals to the host's own threads. */
bool wb_thread_start(pthread_t *thread, void *(*run)(void *), void *context);

#endif
