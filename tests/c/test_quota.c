/* The processor quota, read from trees of files that are laid out as each kind of host has them. */
#include <ftw.h>
#include <string.h>
#include <sys/stat.h>

#include "check.h"
#include "os/quota.h"

#define NONE UINT64_MAX
#define GROUPS "proc/self/cgroup"
#define MOUNTS "proc/self/mountinfo"
#define DISK "22 1 8:1 / / rw shared:1 - ext4 /dev/sda1 rw\n"
#define V2 DISK "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
#define V1(part)                                                      \
    DISK "31 22 0:27 " part " /cpuset rw - cgroup cgroup rw,cpuset\n" \
         "32 22 0:28 " part " /cpu rw master:9 - cgroup cgroup rw,cpu,cpuacct\n"
#define V1_LIMIT(folder, quota) \
    folder "/cpu.cfs_quota_us", quota "\n", folder "/cpu.cfs_period_us", "100000\n"

/* NOLINTBEGIN(bugprone-suspicious-missing-comma): the macros join their strings on purpose */
static const struct host {
    const char *name;
    uint64_t processors;
    const char *files[16]; /* a path, then its text */
} hosts[] = {
    {"no proc", NONE, {NULL}},
    {"v2", 2, {GROUPS, "0::/\n", MOUNTS, V2, "cg/cpu.max", "200000 100000\n"}},
    {"no limit", NONE, {GROUPS, "0::/\n", MOUNTS, V2, "cg/cpu.max", "max 100000\n"}},
    {"a fraction", 3, {GROUPS, "0::/\n", MOUNTS, V2, "cg/cpu.max", "105000 50000\n"}},
    {"under one", 1, {GROUPS, "0::/\n", MOUNTS, V2, "cg/cpu.max", "1000 100000\n"}},
    {"no period", NONE, {GROUPS, "0::/\n", MOUNTS, V2, "cg/cpu.max", "1000"}},
    {"a parent's limit",
     3,
     {GROUPS, "0::/a/b:c/d\n", MOUNTS, V2, "cg/a/cpu.max", "5 1\n", "cg/a/b:c/cpu.max", "3 1\n",
      "cg/a/b:c/d/cpu.max", "4 1\n", "cg/other/cpu.max", "1 1\n"}},
    {"outside its namespace", NONE, {GROUPS, "0::/../x\n", MOUNTS, V2, "cg/cpu.max", "1 1\n"}},
    {"a space in the mount point",
     5,
     {GROUPS, "0::/\n", MOUNTS, "1 1 0:1 / /c\\040g rw - cgroup2 none rw\n", "c g/cpu.max", "5 1"}},
    {"v1 in a container",
     4,
     {GROUPS, "4:cpuset:/x\n3:cpu,cpuacct:/docker/1\n", MOUNTS, V1("/docker/1"),
      V1_LIMIT("cpu", "400000"), V1_LIMIT("cpuset", "100000")}},
    {"v1 without a limit", NONE, {GROUPS, "3:cpu:/\n", MOUNTS, V1("/"), V1_LIMIT("cpu", "-1")}},
    {"another's part",
     NONE,
     {GROUPS, "3:cpu:/docker/12\n", MOUNTS, V1("/docker/1"), V1_LIMIT("cpu", "100000")}},
    {"both versions",
     6,
     {GROUPS, "3:cpu,cpuacct:/job\n0::/\n", MOUNTS, V2 V1("/"), V1_LIMIT("cpu/job", "600000"),
      "cg/cpu.max", "1 1\n"}},
};
/* NOLINTEND(bugprone-suspicious-missing-comma) */

static void put(const char *root, const char *name, const char *text) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0777);
    }
    FILE *file = fopen(path, "w");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *place) {
    (void)info, (void)kind, (void)place;
    return remove(path);
}

int main(void) {
    for (const struct host *host = hosts; host < hosts + sizeof hosts / sizeof *hosts; host++) {
        char root[] = "quota-XXXXXX";
        CHECK(mkdtemp(root));
        for (const char *const *file = host->files; *file; file += 2)
            put(root, file[0], file[1]);
        CHECK_THAT(wb_processor_quota(root) == host->processors, "%s", host->name);
        CHECK(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS) == 0);
    }
    return 0;
}
