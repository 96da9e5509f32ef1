/* Opening a file without taking descriptor 0, 1 or 2.
 *
 * A process may have closed those and still write its log to them, so a file must not have such a
 * number even for a moment. While a file is being opened, each free one is filled with a
 * placeholder: an O_PATH descriptor, on which reads and writes still fail with EBADF.
 *
 * The placeholders also act as a lock between threads. Another thread's placeholder may be closed
 * at any moment, so a thread waits until it can install its own, and all threads go in rising
 * order. A placeholder refers to /proc/self, which tells it apart from one that was inherited over
 * a fork and will never be closed. */
#include "os/descriptor.h"

#include "os/futex.h"
#include "os/retry.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdbool.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { STANDARD_COUNT = STDERR_FILENO + 1 };

/* About a second in all, since the thread that has the placeholders may be blocked on a file
 * server. */
enum { PAUSE_NS = 100000, MAX_PAUSES = 5000 };

#define PLACEHOLDER "/proc/self"

/* Raw system calls, because ThreadSanitizer reports a race when two threads use one descriptor
 * number. */
static int open_placeholder(const char *path) {
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC, 0);
}

static void close_placeholder(int placeholder) {
    syscall(SYS_close, placeholder);
}

static bool is_another_threads_placeholder(int number) {
    struct stat found, placeholder;
    if (fstat(number, &found) != 0) {
        return errno == EBADF; /* it has just been closed */
    }
    return stat(PLACEHOLDER, &placeholder) == 0 && found.st_dev == placeholder.st_dev &&
           found.st_ino == placeholder.st_ino;
}

/* Returns true once the number is in use by the program, or holds this thread's placeholder. */
static bool try_to_fill(int number, bool filled[STANDARD_COUNT]) {
    int flags = fcntl(number, F_GETFL);
    if (flags >= 0 || errno != EBADF) {
        return flags < 0 || !(flags & O_PATH) || !is_another_threads_placeholder(number);
    }
    int placeholder = open_placeholder(PLACEHOLDER);
    placeholder = placeholder >= 0 ? placeholder : open_placeholder("/");
    if (placeholder > number) {
        close_placeholder(placeholder);
        return false;
    }
    if (placeholder >= 0) {
        filled[placeholder] = true;
    }
    return placeholder < 0 || placeholder == number;
}

/* The common case, in one system call. poll reports POLLNVAL for a closed or O_PATH descriptor. */
static bool all_are_open(void) {
    struct pollfd all[STANDARD_COUNT] = {{.fd = 0}, {.fd = 1}, {.fd = 2}};
    return poll(all, STANDARD_COUNT, 0) >= 0 &&
           ((all[0].revents | all[1].revents | all[2].revents) & POLLNVAL) == 0;
}

static void install_placeholders(bool filled[STANDARD_COUNT]) {
    if (all_are_open()) {
        return;
    }
    const _Atomic uint32_t never_changes = 0;
    for (int number = 0, pauses = 0; number < STANDARD_COUNT; number++) {
        while (!try_to_fill(number, filled) && pauses++ < MAX_PAUSES) {
            tl_os_futex_wait(&never_changes, 0, PAUSE_NS, TL_FUTEX_PRIVATE);
        }
    }
}

static void remove_placeholders(const bool filled[STANDARD_COUNT]) {
    for (int number = STANDARD_COUNT - 1; number >= 0; number--) {
        /* The program may have put a file of its own there meanwhile, with dup2. */
        if (filled[number] && (fcntl(number, F_GETFL) & O_PATH) != 0) {
            close_placeholder(number);
        }
    }
}

int tl_os_open_at(int directory, const char *path, int flags, unsigned mode) {
    bool filled[STANDARD_COUNT] = {false};
    install_placeholders(filled);
    int descriptor = TEMP_FAILURE_RETRY(openat(directory, path, flags | O_CLOEXEC, (mode_t)mode));
    int error = errno;
    /* The program closed a standard descriptor after the placeholders were installed. */
    if (descriptor >= 0 && descriptor < STANDARD_COUNT) {
        int low = descriptor;
        descriptor = fcntl(low, F_DUPFD_CLOEXEC, STANDARD_COUNT);
        error = EMFILE;
        close(low);
        if (descriptor < 0 && (flags & O_CREAT) && (flags & O_EXCL)) {
            unlinkat(directory, path, 0);
        }
    }
    remove_placeholders(filled);
    errno = error;
    return descriptor;
}

int tl_os_open_process(uint32_t process_id) {
    bool filled[STANDARD_COUNT] = {false};
    install_placeholders(filled);
    int descriptor = (int)syscall(SYS_pidfd_open, (pid_t)process_id, 0);
    remove_placeholders(filled);
    return descriptor;
}

int tl_os_open_pid_namespace(void) {
    enum { GET_PID_NAMESPACE = 0xff05 }; /* PIDFD_GET_PID_NAMESPACE, from Linux 6.11 */
    bool filled[STANDARD_COUNT] = {false};
    install_placeholders(filled);
    int descriptor = -1, process = (int)syscall(SYS_pidfd_open, getpid(), 0);
    if (process >= 0) {
        descriptor = (int)syscall(SYS_ioctl, process, GET_PID_NAMESPACE, 0L);
        close(process);
    }
    remove_placeholders(filled);
    return descriptor;
}
