/* The target for the cgroup CPU quota. An input is /proc/self/cgroup, /proc/self/mountinfo and the
 * quota files of the group "cg/x", with a NUL between them. The other groups are fixed. */
#include "os/quota.h"
#include "robustness/fuzz/fuzz.h"

#include <string.h>
#include <sys/stat.h>

#define WRITE(name, text) write_file(name, text, sizeof(text) - 1)

static void write_groups(void) {
    static const char *const folders[] = {"proc", "proc/self", "cg", "cg/a b", "cg/x"};
    for (size_t index = 0; index < COUNT_OF(folders); index++) {
        REQUIRE(mkdir(path_of(folders[index]).text, 0700) == 0);
    }
    WRITE("cg/cpu.max", "700000 100000\n");
    WRITE("cg/a b/cpu.max", "300000 100000\n");
    WRITE("cg/a b/cpu.cfs_quota_us", "300000\n");
    WRITE("cg/a b/cpu.cfs_period_us", "100000\n");
    WRITE("cg/x/cpu.cfs_period_us", "100000\n");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static const char *const parts[] = {"proc/self/cgroup", "proc/self/mountinfo", "cg/x/cpu.max",
                                        "cg/x/cpu.cfs_quota_us"};
    static bool ready;
    if (!ready) {
        write_groups();
        ready = true;
    }
    bool has_own_quota = false;
    for (size_t index = 0, start = 0; index < COUNT_OF(parts); index++) {
        size_t bytes = strnlen((const char *)data + start, size - start);
        write_file(parts[index], data + start, bytes);
        has_own_quota |= index >= 2 && bytes != 0;
        start += bytes + (start + bytes < size);
    }

    tl_context *ctx = open_plain_context();
    uint32_t quota = tl_os_cpu_quota(path_of("").text);
    REQUIRE(has_own_quota ? quota != 0 : quota == 3 || quota == 7 || quota == UINT32_MAX);
    close_context(ctx);
    return 0;
}
