#include "os/critical.h"

#include <pthread.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

void wb_critical_enter(void) {
    pthread_mutex_lock(&mutex);
}

void wb_critical_leave(void) {
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(wb_critical_enter, wb_critical_leave, wb_critical_leave);
}
