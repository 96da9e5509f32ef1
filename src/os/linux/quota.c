/* The CPU quota of the process's cgroup, in cgroup v1 or v2 (the unified hierarchy).
 * /proc/self/cgroup names the group, and /proc/self/mountinfo says where its files are: see
 * cgroups(7) and proc(5). Both are read as streams, because their lines can have any length. */
#include "os/quota.h"

#include "os/descriptor.h"
#include "os/file.h"
#include "os/retry.h"

#include <fcntl.h>
#include <limits.h>
#include <string.h>

enum { END = -1 };

typedef struct reader {
    int descriptor; /* negative once the file has ended, or if it could not be opened */
    bool escaped;   /* a backslash and three octal digits stand for a byte */
    bool line_ended;
    size_t next, length;
    unsigned char buffer[512];
} reader;

/* `directory` has room for PATH_MAX bytes, and is left as it was. */
static void open_reader(reader *in, char *directory, const char *name) {
    size_t length = strlen(directory);
    *in = (reader){.descriptor = -1};
    if (length + strlen(name) < PATH_MAX) {
        memcpy(directory + length, name, strlen(name) + 1);
        in->descriptor = tl_os_open_at(AT_FDCWD, directory, O_RDONLY, 0);
        directory[length] = '\0';
    }
}

static void close_reader(reader *in) {
    if (in->descriptor >= 0) {
        close(in->descriptor);
    }
    in->descriptor = -1;
}

static int read_byte(reader *in) {
    if (in->next == in->length && in->descriptor >= 0) {
        ssize_t length = TEMP_FAILURE_RETRY(read(in->descriptor, in->buffer, sizeof in->buffer));
        in->next = 0;
        in->length = length > 0 ? (size_t)length : 0;
        if (length <= 0) {
            close_reader(in);
        }
    }
    return in->next < in->length ? in->buffer[in->next++] : END;
}

/* Reads up to `separator`, but never past the end of the line. Returns false, and no text, if the
 * field is missing or does not fit. */
static bool read_field(reader *in, char separator, char *text, size_t capacity) {
    size_t length = 0;
    bool fits = !in->line_ended;
    while (!in->line_ended) {
        int byte = read_byte(in);
        in->line_ended = byte == '\n' || byte == END;
        if (in->line_ended || byte == separator) {
            break;
        }
        if (byte == '\\' && in->escaped) {
            byte = 0;
            for (int digit = 0; digit < 3; digit++) {
                byte = byte * 8 + (read_byte(in) & 7);
            }
        }
        fits = fits && length + 1 < capacity;
        if (fits) {
            text[length++] = (char)byte;
        }
    }
    text[fits ? length : 0] = '\0';
    return fits;
}

static void skip_field(reader *in, char separator) {
    char nothing[1];
    read_field(in, separator, nothing, sizeof nothing);
}

/* Returns false at the end of the file. */
static bool next_line(reader *in) {
    skip_field(in, '\n');
    in->line_ended = false;
    return in->descriptor >= 0;
}

/* Zero for "max", "-1" and anything else that does not start with a digit. */
static uint64_t read_number(reader *in) {
    char text[20]; /* 19 digits cannot overflow */
    uint64_t number = 0;
    read_field(in, ' ', text, sizeof text);
    for (const char *digit = text; *digit >= '0' && *digit <= '9'; digit++) {
        number = number * 10 + (uint64_t)(*digit - '0');
    }
    return number;
}

static uint64_t quota_of_group(char *directory, bool unified) {
    reader in;
    open_reader(&in, directory, unified ? "/cpu.max" : "/cpu.cfs_quota_us");
    uint64_t quota = read_number(&in);
    if (!unified && quota != 0) {
        close_reader(&in);
        open_reader(&in, directory, "/cpu.cfs_period_us");
    }
    uint64_t period = read_number(&in);
    close_reader(&in);
    return quota == 0 || period == 0 ? UINT32_MAX : (quota - 1) / period + 1;
}

/* The quotas of the group's ancestors apply too, up to the mount point, which is the first
 * `mount_length` bytes of `directory`. */
static uint64_t quota_of_ancestry(char *directory, size_t mount_length, bool unified) {
    uint64_t lowest = UINT32_MAX;
    for (;;) {
        uint64_t quota = quota_of_group(directory, unified);
        lowest = quota < lowest ? quota : lowest;
        char *slash = strrchr(directory + mount_length, '/');
        if (slash == NULL) {
            return lowest;
        }
        *slash = '\0';
    }
}

static bool lists_cpu(const char *names) {
    for (const char *at = names; (at = strstr(at, "cpu")) != NULL; at++) {
        if ((at == names || at[-1] == ',') && (at[3] == ',' || at[3] == '\0')) {
            return true;
        }
    }
    return false;
}

/* `group` holds the root prefix on entry. It is replaced by the path of the process's cgroup, or by
 * "". Returns whether that is in cgroup v2. Each line is "number:controllers:path". The v2 line
 * lists no controllers, and has the cpu controller unless a v1 line lists it. */
static bool find_group(char *group) {
    reader in;
    open_reader(&in, group, "/proc/self/cgroup");
    group[0] = '\0';
    bool unified = true;
    do {
        char controllers[256];
        skip_field(&in, ':');
        if (read_field(&in, ':', controllers, sizeof controllers) && !in.line_ended &&
            (controllers[0] == '\0' || lists_cpu(controllers))) {
            unified = controllers[0] == '\0';
            read_field(&in, '\n', group, PATH_MAX);
        }
    } while (unified && next_line(&in));
    close_reader(&in);
    return unified;
}

/* Whether `path` is `ancestor`, which has `length` bytes, or a descendant of it. */
static bool is_within(const char *path, const char *ancestor, size_t length) {
    return strncmp(path, ancestor, length) == 0 && (path[length] == '/' || path[length] == '\0');
}

/* The path from `top`, the root of a mount, down to `group`, or NULL if the mount does not contain
 * the group. A cgroup namespace shows "/.." for each level above its own root, and hides the names
 * of those levels. So for a mount above that root, only its top directory is known. */
static const char *path_below(const char *top, const char *group) {
    size_t length = strcmp(top, "/") == 0 ? 0 : strlen(top);
    if (is_within(group, top, length)) {
        const char *rest = strcmp(group + length, "/") == 0 ? "" : group + length;
        return is_within(rest, "/..", 3) ? NULL : rest;
    }
    while (is_within(top, "/..", 3)) {
        top += 3;
    }
    return top[0] == '\0' ? "" : NULL;
}

/* Reads a line "id parent device top mount-point options [tags] - type source super-options". If it
 * mounts the group or an ancestor, this gives the path down from there, and leaves the mount point
 * in `text`. */
static const char *read_mount(reader *in, const char *group, bool unified, char *text,
                              size_t capacity) {
    char word[256];
    for (int field = 0; field < 3; field++) {
        skip_field(in, ' ');
    }
    const char *below = read_field(in, ' ', text, capacity) ? path_below(text, group) : NULL;
    if (below == NULL || !read_field(in, ' ', text, capacity)) {
        return NULL;
    }
    do {
        read_field(in, ' ', word, sizeof word);
    } while (strcmp(word, "-") != 0 && !in->line_ended);
    read_field(in, ' ', word, sizeof word);
    if (strcmp(word, unified ? "cgroup2" : "cgroup") != 0) {
        return NULL;
    }
    while (!unified && strcmp(word, "cpu") != 0) {
        if (in->line_ended) {
            return NULL;
        }
        read_field(in, ',', word, sizeof word); /* the first is the source and "rw" or "ro" */
    }
    return below;
}

/* Different mounts may expose different ancestors, so all are read. A mount that lacks the group's
 * directory has been mounted over, or belongs to a sandbox that puts the group at its top: it
 * counts only if no other has the group. Not inlined, to keep each stack frame small. */
__attribute__((noinline)) static uint64_t quota_in_mounts(const char *root, const char *group,
                                                          bool unified) {
    char directory[PATH_MAX];
    size_t start = strlen(root);
    memcpy(directory, root, start + 1);
    reader in;
    open_reader(&in, directory, "/proc/self/mountinfo");
    in.escaped = true;

    uint64_t lowest = UINT32_MAX;
    bool seen_group = false;
    do {
        const char *below = read_mount(&in, group, unified, directory + start, PATH_MAX - start);
        size_t mount_length = strlen(directory);
        if (below == NULL || mount_length + strlen(below) >= PATH_MAX) {
            continue;
        }
        memcpy(directory + mount_length, below, strlen(below) + 1);
        bool has_group = false;
        tl_os_look_at(directory, &has_group);
        if (has_group || !seen_group) {
            uint64_t quota = quota_of_ancestry(directory, mount_length, unified);
            lowest = quota < lowest || has_group != seen_group ? quota : lowest;
            seen_group = has_group;
        }
    } while (next_line(&in));
    return lowest;
}

uint32_t tl_os_cpu_quota(const char *root) {
    char group[PATH_MAX];
    memcpy(group, root, strlen(root) + 1);
    bool unified = find_group(group);
    return group[0] == '/' ? (uint32_t)quota_in_mounts(root, group, unified) : UINT32_MAX;
}
