/* The cgroup CPU quota, read from made-up trees. The lines of mountinfo have the form that proc(5)
 * gives. */
#include "os/quota.h"
#include "support/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

/* `files` is a path and then its text, for each file. */
static uint32_t quota_with(const char *const *files, size_t count) {
    char root[] = "root-XXXXXX";
    cr_assert_not_null(mkdtemp(root));
    for (size_t i = 0; i < count; i += 2) {
        char path[256];
        snprintf(path, sizeof path, "%s/%s", root, files[i]);
        for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')) != NULL;
             *slash = '/') {
            *slash = '\0';
            mkdir(path, 0700);
        }
        write_file(path, files[i + 1], strlen(files[i + 1]));
    }
    return tl_os_cpu_quota(root);
}

typedef const char *text;

#define QUOTA(groups, mounts, ...) \
    quota_with(ARRAY(text, "proc/self/cgroup", groups, "proc/self/mountinfo", mounts, __VA_ARGS__))

/* A mount of the group `top` at `point`. */
#define V1(top, point, controllers) \
    "33 32 0:30 " top " " point " rw,relatime shared:9 - cgroup cgroup rw," controllers "\n"
#define V2(top, point) "42 32 0:39 " top " " point " rw,nosuid - cgroup2 cgroup2 rw,nsdelegate\n"

/* The files that give a group a quota of so many CPUs. */
#define CFS(group, cpus) \
    group "/cpu.cfs_quota_us", #cpus "00000\n", group "/cpu.cfs_period_us", "100000\n"
#define CPU_MAX(group, cpus) group "/cpu.max", #cpus "00000 100000\n"

FILE_TEST(quota, is_the_least_of_a_group_and_its_ancestors_rounded_up) {
    cr_assert_eq(QUOTA("0::/\n", V2("/", "/sys/fs/cgroup"), CPU_MAX("sys/fs/cgroup", 2)), 2);
    cr_assert_eq(QUOTA("0::/a/b\n", V2("/", "/sys/fs/cgroup"), "sys/fs/cgroup/a/b/cpu.max",
                       "max 100000\n", "sys/fs/cgroup/a/cpu.max", "250000 100000\n",
                       CPU_MAX("sys/fs/cgroup", 8)),
                 3);
}

FILE_TEST(quota, is_found_in_a_container_on_the_older_hierarchy) {
    text groups = "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/\n";
    cr_assert_eq(QUOTA(groups, V1("/docker/abc", "/sys/fs/cgroup/cpu", "cpu,cpuacct"),
                       "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n",
                       "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
                 1);
    /* A sandbox may show the group at the top, whatever it calls them. */
    cr_assert_eq(QUOTA(groups, V1("/", "/sys/fs/cgroup/cpu", "cpu"), CFS("sys/fs/cgroup/cpu", 2)),
                 2);
}

FILE_TEST(quota, is_found_in_a_group_nested_in_a_containers) {
    cr_assert_eq(QUOTA("2:cpu:/docker/abc/job\n", V1("/docker/abc", "/sys/fs/cgroup/cpu", "cpu"),
                       CFS("sys/fs/cgroup/cpu", 8), CFS("sys/fs/cgroup/cpu/job", 2)),
                 2);
    cr_assert_eq(QUOTA("0::/docker/abc/job\n", V2("/docker/abc", "/sys/fs/cgroup"),
                       CPU_MAX("sys/fs/cgroup", 8), CPU_MAX("sys/fs/cgroup/job", 2)),
                 2);
}

FILE_TEST(quota, is_found_wherever_the_hierarchy_is_mounted) {
    cr_assert_eq(QUOTA("3:cpuset:/job\n2:cpuacct,cpu:/job\n",
                       V1("/", "/set", "cpuset") V1("/", "/both", "cpuacct,cpu") V2("/", "/new"),
                       CFS("set/job", 1), CFS("both/job", 3), CPU_MAX("new/job", 1)),
                 3);
    cr_assert_eq(QUOTA("1:cpuacct:/other\n0::/job\n", V1("/", "/old", "cpuacct") V2("/", "/new"),
                       CPU_MAX("old/job", 1), CPU_MAX("new/job", 3)),
                 3);
    /* Only mountinfo has escapes. */
    cr_assert_eq(QUOTA("0::/a b\\040/c:d\n", V2("/a\\040b\\134040", "/x\\011y\\012z\\040-"),
                       CPU_MAX("x\ty\nz -/c:d", 3)),
                 3);
}

FILE_TEST(quota, is_the_least_that_any_mount_shows) {
    cr_assert_eq(QUOTA("0::/a/b\n", V2("/a/b", "/own") V2("/", "/all") V2("/a/b", "/again"),
                       CPU_MAX("own", 4), CPU_MAX("all/a/b", 4), CPU_MAX("all/a", 3),
                       CPU_MAX("again", 4)),
                 3);
}

FILE_TEST(quota, is_never_another_groups) {
    cr_assert_eq(QUOTA("0::/ab\n", V2("/a", "/one") V2("/ab/c", "/two") V2("/ab", "/own"),
                       CPU_MAX("one", 1), CPU_MAX("oneb", 1), CPU_MAX("two", 1), CPU_MAX("own", 5)),
                 5);
    /* The second mount covers the first, so /sys/fs/cgroup/a is the group /a/a. */
    cr_assert_eq(QUOTA("0::/a/b\n", V2("/", "/sys/fs/cgroup") V2("/a", "/sys/fs/cgroup"),
                       CPU_MAX("sys/fs/cgroup/a", 1), CPU_MAX("sys/fs/cgroup/b", 5)),
                 5);
    /* The process has been moved out of its cgroup namespace. */
    cr_assert_eq(QUOTA("0::/../b\n", V2("/", "/sys/fs/cgroup"), CPU_MAX("sys/fs/cgroup", 1),
                       CPU_MAX("sys/fs/b", 1)),
                 UINT32_MAX);
}

FILE_TEST(quota, is_found_in_a_mount_from_outside_the_cgroup_namespace) {
    cr_assert_eq(QUOTA("0::/b\n", V2("/../..", "/all"), CPU_MAX("all", 6), CPU_MAX("all/b", 1)), 6);
    cr_assert_eq(QUOTA("0::/../b\n", V2("/..", "/all"), CPU_MAX("all", 6), CPU_MAX("all/b", 2)), 2);
    cr_assert_eq(QUOTA("0::/\n", V2("/../b", "/other"), CPU_MAX("other", 1)), UINT32_MAX);
}

/* An overlay's options list all its layers, and a path can be longer than PATH_MAX. */
FILE_TEST(quota, is_found_after_lines_of_any_length) {
    enum { LONG = 20000 };
    static char groups[2 * LONG], mounts[4 * LONG];
    snprintf(groups, sizeof groups, "2:memory:/%0*d\n1:cpu:/job", LONG, 0);
    snprintf(mounts, sizeof mounts,
             "1 0 0:1 / / rw - overlay overlay rw,lowerdir=%0*d\n" V1(
                 "/", "/%0*d", "cpu") "3 1 0:3 / /cpu rw - cgroup  rw,release_agent=%0*d,cpu",
             LONG, 0, LONG, 0, LONG, 0);
    cr_assert_eq(QUOTA(groups, mounts, CFS("cpu/job", 7)), 7);
}

FILE_TEST(quota, is_unlimited_without_one) {
    cr_assert_eq(quota_with(NULL, 0), UINT32_MAX);
    cr_assert_eq(QUOTA("1:cpu:/\n", V1("/", "/cpu", "cpu"), "cpu/cpu.cfs_quota_us", "-1\n",
                       "cpu/cpu.cfs_period_us", "100000\n"),
                 UINT32_MAX);
}
