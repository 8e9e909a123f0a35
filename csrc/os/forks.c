#include "os/forks.h"

#include <pthread.h>
#include <unistd.h>

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static wb_uninherited *entries;

static void lock_entries(void) {
    pthread_mutex_lock(&mutex);
}

static void close_in_child(void) {
    for (; entries; entries = entries->next) {
        close(*entries->fd);
        *entries->fd = -1;
    }
    wb_forks_resume();
}

static void watch_forks(void) {
    pthread_atfork(lock_entries, wb_forks_resume, close_in_child);
}

void wb_forks_pause(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_entries();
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
