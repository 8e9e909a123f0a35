#include "os/quota.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/bytes.h"
#include "base/text.h"

enum { LONGEST_LINE = 2 * PATH_MAX };

typedef struct group {
    bool is_v1;
    char path[PATH_MAX]; /* within its hierarchy */
} group;

static FILE *open_in(const char *folder, const char *name) {
    char path[PATH_MAX];
    int size = snprintf(path, sizeof path, "%s/%s", folder, name);
    return size < PATH_MAX ? fopen(path, "re") : NULL;
}

/* Cuts the next word off the front of `*rest`. It is empty if none is left. */
static char *next_word(char **rest, const char *separators) {
    return *rest ? strsep(rest, separators) : "";
}

static bool lists_cpu(char *names) {
    while (names)
        if (strcmp(next_word(&names, ","), "cpu") == 0)
            return true;
    return false;
}

/* ---- A group's limit ------------------------------------------------------------------------ */

/* 0 for whatever is not a positive number, as "max" and -1 say that there is no limit. */
static uint64_t read_number(const char *folder, const char *name, int position) {
    char line[64], *rest = NULL;
    FILE *file = open_in(folder, name);
    if (file) {
        rest = fgets(line, sizeof line, file);
        fclose(file);
    }
    while (position--)
        next_word(&rest, " ");
    uint64_t number;
    return wb_str_to_u64(wb_cstr(next_word(&rest, " \n")), &number) ? number : 0;
}

static uint64_t limit_in(const char *folder, bool is_v1) {
    uint64_t quota = read_number(folder, is_v1 ? "cpu.cfs_quota_us" : "cpu.max", 0);
    if (!quota)
        return UINT64_MAX;
    uint64_t period =
        is_v1 ? read_number(folder, "cpu.cfs_period_us", 0) : read_number(folder, "cpu.max", 1);
    return period ? wb_div_up(quota, period) : UINT64_MAX;
}

/* The first `top` bytes of `folder` are where the hierarchy is mounted. */
static uint64_t tightest_limit(char *folder, size_t top, bool is_v1) {
    uint64_t tightest = limit_in(folder, is_v1);
    for (char *slash; (slash = strrchr(folder + top, '/'));) {
        *slash = '\0';
        tightest = wb_min(tightest, limit_in(folder, is_v1));
    }
    return tightest;
}

/* ---- Finding the group ---------------------------------------------------------------------- */

/* Lines are "number:controllers:path". A host may have both versions, and then the one with the
 * number 0, which is version 2, has only the controllers that no other line names. */
static bool find_group(const char *root, group *out) {
    FILE *file = open_in(root, "proc/self/cgroup");
    if (!file)
        return false;
    *out = (group){0};
    for (char line[LONGEST_LINE], *rest; !out->is_v1 && (rest = fgets(line, sizeof line, file));) {
        bool is_v2 = strcmp(next_word(&rest, ":"), "0") == 0;
        out->is_v1 = lists_cpu(next_word(&rest, ":"));
        if (is_v2 || out->is_v1)
            snprintf(out->path, sizeof out->path, "%s", next_word(&rest, "\n"));
    }
    fclose(file);
    return out->path[0] == '/';
}

/* The table of mounts writes a space or a backslash in a path as a backslash and its octal code. */
static char *unescape(char *path) {
    for (char *at = path; (at = strchr(at, '\\')) && strspn(at + 1, "01234567") >= 3; at++) {
        at[0] = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
        memmove(at + 1, at + 4, strlen(at + 4) + 1);
    }
    return path;
}

/* A container may see only its own part of the hierarchy. NULL if `path` is not in that part. */
static const char *path_below(const char *path, const char *part) {
    size_t size = strcmp(part, "/") == 0 ? 0 : strlen(part);
    bool is_inside = strncmp(path, part, size) == 0 && (path[size] == '/' || !path[size]);
    return is_inside && !wb_str_starts_with(wb_cstr(path), "/../") ? path + size : NULL;
}

/* Takes "type source options". */
static bool is_hierarchy_of(const group *own, char *filesystem) {
    if (strcmp(next_word(&filesystem, " "), own->is_v1 ? "cgroup" : "cgroup2") != 0)
        return false;
    next_word(&filesystem, " ");
    return !own->is_v1 || lists_cpu(next_word(&filesystem, "\n"));
}

/* Takes "number parent device part mount-point ... - type source options". */
static uint64_t limit_through_mount(const char *root, const group *own, char *line) {
    char folder[PATH_MAX], *dash = strstr(line, " - ");
    if (!dash || !is_hierarchy_of(own, dash + 3))
        return UINT64_MAX;
    for (int skipped = 0; skipped < 3; skipped++)
        next_word(&line, " ");
    const char *below = path_below(own->path, unescape(next_word(&line, " ")));
    const char *mount_point = unescape(next_word(&line, " "));
    if (!below || snprintf(folder, sizeof folder, "%s%s%s", root, mount_point, below) >= PATH_MAX)
        return UINT64_MAX;
    return tightest_limit(folder, strlen(folder) - strlen(below), own->is_v1);
}

uint64_t wb_processor_quota(const char *root) {
    group own;
    uint64_t tightest = UINT64_MAX;
    FILE *mounts = find_group(root, &own) ? open_in(root, "proc/self/mountinfo") : NULL;
    if (!mounts)
        return tightest;
    for (char line[LONGEST_LINE]; fgets(line, sizeof line, mounts);)
        tightest = wb_min(tightest, limit_through_mount(root, &own, line));
    fclose(mounts);
    return tightest;
}
