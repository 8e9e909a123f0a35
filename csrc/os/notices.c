#include "os/notices.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "os/forks.h"
#include "os/path.h"
#include "os/system.h"

struct wb_notices {
    int fd;
    wb_uninherited entry;
};

wb_notices *wb_notices_open(const char *path) {
    wb_notices *notices = malloc(sizeof *notices);
    if (!notices)
        return NULL;
    wb_forks_pause();
    notices->fd = wb_path_open_folder(path);
    if (notices->fd >= 0)
        wb_uninherited_add(&notices->entry, &notices->fd);
    wb_forks_resume();
    if (notices->fd >= 0)
        return notices;
    free(notices);
    return NULL;
}

void wb_notices_close(wb_notices *notices) {
    if (!notices)
        return;
    wb_forks_pause();
    wb_uninherited_remove(&notices->entry);
    close(notices->fd);
    wb_forks_resume();
    free(notices);
}

static void set_byte(const wb_notices *notices, uint64_t number, short type) {
    struct flock byte = {.l_type = type, .l_start = (off_t)number, .l_len = 1};
    if (notices)
        fcntl(notices->fd, F_OFD_SETLK, &byte);
}

void wb_notices_post(const wb_notices *notices, uint64_t number) {
    set_byte(notices, number, F_RDLCK);
}

void wb_notices_take_down(const wb_notices *notices, uint64_t number) {
    set_byte(notices, number, F_UNLCK);
}

wb_posted wb_notices_find(const wb_notices *notices, uint64_t first, uint64_t count) {
    struct flock range = {.l_type = F_WRLCK, .l_start = (off_t)first, .l_len = (off_t)count};
    if (!notices || fcntl(notices->fd, F_OFD_GETLK, &range) != 0)
        return WB_POSTED_UNKNOWN;
    if (range.l_type == F_UNLCK)
        return WB_NOT_POSTED;
    /* A lock without an end is no notice. On macOS, another program's flock looks like that. */
    return range.l_len ? WB_POSTED : WB_POSTED_UNKNOWN;
}

/* FNV-1a. */
uint32_t wb_notice_key(const char *name) {
    uint32_t hash = 2166136261u;
    for (; *name; name++)
        hash = (hash ^ (uint8_t)*name) * 16777619u;
    return hash;
}
