/* The cgroup CPU quota, read from made-up /proc and /sys trees. */
#include "os/cpu.h"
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

FILE_TEST(quota, is_the_least_of_a_group_and_its_ancestors_rounded_up) {
    cr_assert_eq(quota_with(ARRAY(text, "proc/self/cgroup", "0::/\n", "sys/fs/cgroup/cpu.max",
                                  "200000 100000\n")),
                 2);
    cr_assert_eq(
        quota_with(ARRAY(text, "proc/self/cgroup", "0::/a/b\n", "sys/fs/cgroup/a/b/cpu.max",
                         "max 100000\n", "sys/fs/cgroup/a/cpu.max", "250000 100000\n",
                         "sys/fs/cgroup/cpu.max", "800000 100000\n")),
        3);
}

FILE_TEST(quota, is_found_in_a_container_on_the_older_hierarchy) {
    cr_assert_eq(
        quota_with(ARRAY(text, "proc/self/cgroup", "3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n",
                         "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n",
                         "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n")),
        1);
}

FILE_TEST(quota, is_unlimited_without_one) {
    cr_assert_eq(quota_with(NULL, 0), UINT32_MAX);
    cr_assert_eq(quota_with(ARRAY(text, "proc/self/cgroup", "1:cpu:/\n",
                                  "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n",
                                  "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n")),
                 UINT32_MAX);
}
