/* Opening a file without taking descriptor 0, 1 or 2.
 *
 * A process may have closed those and still write its log there, so a file must not have such a
 * number even for a moment. While a file is opened, each free one is plugged with an O_PATH
 * descriptor, on which reads and writes fail with EBADF as they did before.
 *
 * The plugs are also the lock between threads. Another thread's plug may go at any moment, so a
 * thread waits until the number is its own, and all take them in rising order. A plug is the
 * process's directory in /proc, which tells it from one that a fork inherited and no one removes.
 */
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

enum { FIRST_OWN = STDERR_FILENO + 1 };

/* About a second in all: the thread that has the plugs may be held up by a file server. */
enum { PAUSE_NS = 100000, MOST_PAUSES = 5000 };

#define PLUG "/proc/self"

/* Raw calls, because ThreadSanitizer takes two threads' use of one number for a race. */
static int open_plug(const char *path) {
    return (int)syscall(SYS_openat, AT_FDCWD, path, O_PATH | O_CLOEXEC, 0);
}

static void close_plug(int plug) {
    syscall(SYS_close, plug);
}

static bool is_another_threads_plug(int number) {
    struct stat found, plug;
    if (fstat(number, &found) != 0) {
        return errno == EBADF; /* it has just been removed */
    }
    return stat(PLUG, &plug) == 0 && found.st_dev == plug.st_dev && found.st_ino == plug.st_ino;
}

/* Gives false if the number is neither the program's nor plugged by this thread yet. */
static bool try_to_plug(int number, bool plugged[FIRST_OWN]) {
    int flags = fcntl(number, F_GETFL);
    if (flags >= 0 || errno != EBADF) {
        return flags < 0 || !(flags & O_PATH) || !is_another_threads_plug(number);
    }
    int plug = open_plug(PLUG);
    plug = plug >= 0 ? plug : open_plug("/");
    if (plug > number) {
        close_plug(plug);
        return false;
    }
    if (plug >= 0) {
        plugged[plug] = true;
    }
    return plug < 0 || plug == number;
}

/* The usual case, in one call. poll finds a plug as invalid as a free number. */
static bool all_are_the_programs(void) {
    struct pollfd all[FIRST_OWN] = {{.fd = 0}, {.fd = 1}, {.fd = 2}};
    return poll(all, FIRST_OWN, 0) >= 0 &&
           ((all[0].revents | all[1].revents | all[2].revents) & POLLNVAL) == 0;
}

static void plug_all(bool plugged[FIRST_OWN]) {
    if (all_are_the_programs()) {
        return;
    }
    const _Atomic uint32_t never_changes = 0;
    for (int number = 0, pauses = 0; number < FIRST_OWN; number++) {
        while (!try_to_plug(number, plugged) && pauses++ < MOST_PAUSES) {
            tl_os_futex_wait(&never_changes, 0, PAUSE_NS, TL_FUTEX_PRIVATE);
        }
    }
}

static void unplug_all(const bool plugged[FIRST_OWN]) {
    for (int number = FIRST_OWN - 1; number >= 0; number--) {
        /* The program may have put a file of its own there meanwhile, with dup2. */
        if (plugged[number] && (fcntl(number, F_GETFL) & O_PATH) != 0) {
            close_plug(number);
        }
    }
}

int tl_os_open_at(int directory, const char *path, int flags, unsigned mode) {
    bool plugged[FIRST_OWN] = {false};
    plug_all(plugged);
    int descriptor = TEMP_FAILURE_RETRY(openat(directory, path, flags | O_CLOEXEC, (mode_t)mode));
    int error = errno;
    /* The program closed one of its own meanwhile. */
    if (descriptor >= 0 && descriptor < FIRST_OWN) {
        int low = descriptor;
        descriptor = fcntl(low, F_DUPFD_CLOEXEC, FIRST_OWN);
        error = EMFILE;
        close(low);
        if (descriptor < 0 && (flags & O_CREAT) && (flags & O_EXCL)) {
            unlinkat(directory, path, 0);
        }
    }
    unplug_all(plugged);
    errno = error;
    return descriptor;
}

int tl_os_open_process(uint32_t process_id) {
    bool plugged[FIRST_OWN] = {false};
    plug_all(plugged);
    int descriptor = (int)syscall(SYS_pidfd_open, (pid_t)process_id, 0);
    unplug_all(plugged);
    return descriptor;
}
