/* Who this process is, how it differs from its forked children, the date, and entropy. */
#include "os/process.h"

#include "os/file.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* qemu-user accepts MADV_WIPEONFORK and ignores it. It gives itself away by accepting this too. */
enum { NONSENSE_ADVICE = 0x7ead };

void tl_os_fork_watch_open(tl_fork_watch *watch) {
    size_t bytes = sizeof *watch->page;
    void *page = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    watch->page = NULL;
    atomic_init(&watch->numbers, 0);
    if (page == MAP_FAILED) {
        return;
    }
    if (madvise(page, bytes, NONSENSE_ADVICE) == 0 || madvise(page, bytes, MADV_WIPEONFORK) != 0) {
        munmap(page, bytes);
        return;
    }
    watch->page = page;
}

void tl_os_fork_watch_close(tl_fork_watch *watch) {
    if (watch->page != NULL) {
        munmap((void *)watch->page, sizeof *watch->page);
    }
}

uint64_t tl_os_process_number(tl_fork_watch *watch) {
    if (watch->page == NULL) {
        return (uint64_t)getpid();
    }
    uint64_t number = atomic_load(watch->page);
    if (number == 0) {
        /* The count is inherited, so this is above every ancestor's. The first thread wins. */
        uint64_t fresh = atomic_fetch_add(&watch->numbers, 1) + 1;
        if (atomic_compare_exchange_strong(watch->page, &number, fresh)) {
            number = fresh;
        }
    }
    return number;
}

int tl_os_entropy(void *buffer, size_t bytes) {
    for (size_t done = 0; done < bytes;) {
        ssize_t got = getrandom((char *)buffer + done, bytes - done, 0);
        if (got < 0 && errno != EINTR) {
            return errno;
        }
        done += got > 0 ? (size_t)got : 0;
    }
    return 0;
}

uint32_t tl_os_user_id(void) {
    return geteuid();
}

uint32_t tl_os_process_id(void) {
    return (uint32_t)getpid();
}

uint32_t tl_os_thread_id(void) {
    return (uint32_t)syscall(SYS_gettid);
}

int tl_os_pid_namespace(uint64_t *inode) {
    struct stat status;
    if (stat("/proc/thread-self/ns/pid", &status) != 0) {
        return errno;
    }
    *inode = status.st_ino;
    return 0;
}

bool tl_os_has_ended(uint32_t process_id) {
    /* A pidfd is readable once every thread has ended. Before Linux 5.3 there is only the null
     * signal, to which a zombie still answers. */
    int process = tl_os_open_process(process_id);
    if (process < 0) {
        return kill((pid_t)process_id, 0) != 0 && errno == ESRCH;
    }
    struct pollfd watch = {.fd = process, .events = POLLIN};
    bool ended = poll(&watch, 1, 0) == 1 && (watch.revents & POLLIN);
    close(process);
    return ended;
}

int64_t tl_os_calendar_seconds(void) {
    return time(NULL);
}
