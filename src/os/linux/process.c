/* User, process and thread ids, and whether a process has ended. */
#include "os/process.h"

#include "os/descriptor.h"
#include "os/retry.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

uint32_t tl_os_user_id(void) {
    return geteuid();
}

uint32_t tl_os_process_id(void) {
    return (uint32_t)getpid();
}

uint32_t tl_os_thread_id(void) {
    return (uint32_t)syscall(SYS_gettid);
}

/* The kernel numbers namespaces within a range of 2^28. */
uint32_t tl_os_pid_namespace(void) {
    struct stat status;
    bool found = stat("/proc/thread-self/ns/pid", &status) == 0;
    int descriptor = found ? -1 : tl_os_open_pid_namespace();
    if (descriptor >= 0) {
        found = fstat(descriptor, &status) == 0;
        close(descriptor);
    }
    return found ? status.st_ino % (1U << TL_PID_NAMESPACE_BITS) : 0;
}

/* /proc shifts each start time by the offset of its reader's time namespace. */
static bool sees_true_start_times(void) {
    const ino_t initial_namespace = 0xeffffffa;
    struct stat status;
    return stat("/proc/thread-self/ns/time", &status) == 0 ? status.st_ino == initial_namespace
                                                           : errno == ENOENT;
}

/* Whether /proc numbers processes as this process does, and was not mounted for an outer pid
 * namespace. The line NSpid has a tab and an id for each namespace from that of /proc inwards. */
static bool has_own_proc(void) {
    static const char label[] = "\nNSpid:";
    int descriptor = tl_os_open_at(AT_FDCWD, "/proc/thread-self/status", O_RDONLY, 0);
    if (descriptor < 0) {
        return false;
    }
    char text[512];
    size_t matched = 0, ids = 0;
    bool line_ended = false;
    for (ssize_t length = 1; length > 0 && !line_ended;) {
        length = TEMP_FAILURE_RETRY(read(descriptor, text, sizeof text));
        for (ssize_t at = 0; at < length && !line_ended; at++) {
            if (matched < strlen(label)) {
                matched = text[at] == label[matched] ? matched + 1 : text[at] == '\n';
            } else {
                ids += text[at] == '\t';
                line_ended = text[at] == '\n';
            }
        }
    }
    close(descriptor);
    return line_ended && ids == 1;
}

/* What /proc/PID/stat says of a process. All is zero if it could not be read. */
typedef struct process_status {
    uint32_t start, image;
    bool is_zombie;
} process_status;

/* `fields` starts at the space before the third field. proc_pid_stat(5) numbers them from 1. */
static uint64_t number_in_field(const char *fields, int field) {
    for (int skipped = 3; fields != NULL && skipped < field; skipped++) {
        fields = strchr(fields + 1, ' ');
    }
    if (fields == NULL || strchr(fields + 1, ' ') == NULL) {
        return 0;
    }
    uint64_t number = 0;
    for (fields++; *fields >= '0' && *fields <= '9'; fields++) {
        number = number * 10 + (uint64_t)(*fields - '0');
    }
    return number;
}

static uint32_t nonzero_hash(uint64_t number, int bits) {
    return number != 0 ? (uint32_t)(number % ((1U << bits) - 1)) + 1 : 0;
}

/* The address of the stack is drawn at random by each exec. It reads as zero once the main thread
 * has ended, and to a reader that may not trace the process. */
static process_status read_status(int directory, const char *path) {
    enum { THREADS = 20, START_TIME = 22, START_OF_STACK = 28 };
    int descriptor = tl_os_open_at(directory, path, O_RDONLY, 0);
    if (descriptor < 0) {
        return (process_status){0};
    }
    char text[768];
    ssize_t length = TEMP_FAILURE_RETRY(read(descriptor, text, sizeof text - 1));
    close(descriptor);
    text[length > 0 ? length : 0] = '\0';
    const char *name_end = strrchr(text, ')'); /* the name may hold spaces and brackets */
    if (name_end == NULL || name_end[1] != ' ') {
        return (process_status){0};
    }
    const char *fields = name_end + 1;
    return (process_status){
        .start = nonzero_hash(number_in_field(fields, START_TIME), TL_START_BITS),
        .image = nonzero_hash(number_in_field(fields, START_OF_STACK), TL_IMAGE_BITS),
        .is_zombie = fields[1] == 'Z' && number_in_field(fields, THREADS) == 1};
}

/* qemu-user makes up the contents of /proc/self/stat, so neither function uses that path. */
tl_process_identity tl_os_own_identity(void) {
    tl_process_identity own = {.id = tl_os_process_id(), .pid_namespace = tl_os_pid_namespace()};
    int directory = tl_os_open_at(AT_FDCWD, "/proc/self", O_RDONLY | O_DIRECTORY, 0);
    if (directory >= 0) {
        process_status status = read_status(directory, "stat");
        close(directory);
        own.start = sees_true_start_times() ? status.start : 0;
        own.image = status.image;
    }
    return own;
}

static process_status status_of(uint32_t id) {
    char path[48];
    snprintf(path, sizeof path, "/proc/%u/task/%u/stat", id, id);
    return read_status(AT_FDCWD, path);
}

/* A pidfd is readable once every thread has ended. Before Linux 5.3 there is only kill with signal
 * 0, which takes a zombie for alive. */
static bool has_no_thread(uint32_t id) {
    int process = tl_os_open_process(id);
    if (process < 0) {
        return kill((pid_t)id, 0) != 0 && errno == ESRCH;
    }
    struct pollfd watch = {.fd = process, .events = POLLIN};
    bool ended = poll(&watch, 1, 0) == 1 && (watch.revents & POLLIN);
    close(process);
    return ended;
}

static bool differ(uint32_t recorded, uint32_t found) {
    return recorded != 0 && found != 0 && recorded != found;
}

/* The usual answer is no, which is always safe to give. So the checks that /proc can be believed
 * are made only before a yes. */
bool tl_os_has_ended(tl_process_identity process) {
    if (process.id == 0 || process.pid_namespace == 0) {
        return false;
    }
    process_status found = status_of(process.id);
    bool gone = found.is_zombie || differ(process.image, found.image);
    bool reused = differ(process.start, found.start);
    if (process.start != 0 && found.start == process.start && !gone) {
        return false;
    }
    return process.pid_namespace == tl_os_pid_namespace() &&
           (has_no_thread(process.id) ||
            ((gone || (reused && sees_true_start_times())) && has_own_proc()));
}
