/* The CPU quota of the process's cgroups, in either version of the hierarchy. */
#include "os/cpu.h"

#include "os/file.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Leaves `text` empty if the file cannot be read. */
static void read_text(const char *directory, const char *name, char *text, size_t capacity) {
    char path[PATH_MAX];
    text[0] = '\0';
    if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path) {
        return;
    }
    int file = tl_os_open_at(AT_FDCWD, path, O_RDONLY, 0);
    if (file >= 0) {
        ssize_t length = read(file, text, capacity - 1);
        text[length > 0 ? length : 0] = '\0';
        close(file);
    }
}

/* Zero for "max", "-1" and anything else that does not start with a digit. */
static uint64_t leading_number(const char *text) {
    uint64_t number = 0;
    for (; text != NULL && *text >= '0' && *text <= '9'; text++) {
        number = number * 10 + (uint64_t)(*text - '0');
    }
    return number;
}

static uint64_t quota_of_group(const char *directory, bool unified) {
    char quota_text[64];
    char period_text[64];
    const char *period_start = period_text;
    if (unified) {
        read_text(directory, "cpu.max", quota_text, sizeof quota_text);
        period_start = strchr(quota_text, ' ');
        period_start = period_start != NULL ? period_start + 1 : NULL;
    } else {
        read_text(directory, "cpu.cfs_quota_us", quota_text, sizeof quota_text);
        read_text(directory, "cpu.cfs_period_us", period_text, sizeof period_text);
    }
    uint64_t quota = leading_number(quota_text);
    uint64_t period = leading_number(period_start);
    return quota == 0 || period == 0 ? UINT32_MAX : (quota - 1) / period + 1;
}

/* Every ancestor's quota binds too. In a container the group's own path is often missing, and its
 * files are at the mount point, which this walk ends on. */
static uint64_t quota_of_path(const char *root, const char *group, bool unified) {
    char directory[PATH_MAX];
    size_t mount_length = (size_t)snprintf(directory, sizeof directory, "%s/sys/fs/cgroup%s", root,
                                           unified ? "" : "/cpu");
    uint64_t least = UINT32_MAX;
    if (mount_length >= sizeof directory) {
        return least;
    }
    snprintf(directory + mount_length, sizeof directory - mount_length, "%s", group);
    for (;;) {
        uint64_t quota = quota_of_group(directory, unified);
        least = quota < least ? quota : least;
        char *slash = strrchr(directory + mount_length, '/');
        if (slash == NULL) {
            return least;
        }
        *slash = '\0';
    }
}

static bool lists_cpu(char *controllers) {
    char *rest = NULL;
    for (char *name = strtok_r(controllers, ",", &rest); name; name = strtok_r(NULL, ",", &rest)) {
        if (strcmp(name, "cpu") == 0) {
            return true;
        }
    }
    return false;
}

uint32_t tl_os_cpu_quota(const char *root) {
    char groups[2 * PATH_MAX];
    char *rest = NULL;
    uint64_t least = UINT32_MAX;
    read_text(root, "proc/self/cgroup", groups, sizeof groups);
    /* Each line is "number:controllers:path", and the unified hierarchy lists no controllers. */
    for (char *line = strtok_r(groups, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        char *controllers = strchr(line, ':');
        char *group = controllers != NULL ? strchr(++controllers, ':') : NULL;
        if (group == NULL) {
            continue;
        }
        *group++ = '\0';
        bool unified = *controllers == '\0';
        if (unified || lists_cpu(controllers)) {
            uint64_t quota = quota_of_path(root, group, unified);
            least = quota < least ? quota : least;
        }
    }
    return (uint32_t)least;
}
