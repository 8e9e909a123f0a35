#include "os/forks.h"

#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static wb_uninherited *entries;

static void close_in_child(void) {
    for (; entries; entries = entries->next) {
        close(*entries->fd);
        *entries->fd = -1;
    }
    wb_forks_resume();
}

/* At load time: a fork in the midst of a later registration would miss the handlers. */
__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(wb_forks_pause, wb_forks_resume, close_in_child);
}

void wb_forks_pause(void) {
    pthread_mutex_lock(&mutex);
}

void wb_forks_resume(void) {
    pthread_mutex_unlock(&mutex);
}

void wb_uninherited_add(wb_uninherited *entry, int *fd) {
    entry->fd = fd;
    entry->next = entries;
    entries = entry;
}

void wb_uninherited_remove(const wb_uninherited *entry) {
    wb_uninherited **link = &entries;
    while (*link && *link != entry)
        link = &(*link)->next;
    if (*link)
        *link = entry->next;
}
