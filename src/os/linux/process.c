/* User, process and thread ids, and whether a process has ended. */
#include "os/process.h"

#include "os/descriptor.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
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

bool tl_os_has_ended(uint32_t process_id) {
    /* A pidfd is readable once every thread has ended. Before Linux 5.3 there is only kill with
     * signal 0, which takes a zombie for alive. */
    int process = tl_os_open_process(process_id);
    if (process < 0) {
        return kill((pid_t)process_id, 0) != 0 && errno == ESRCH;
    }
    struct pollfd watch = {.fd = process, .events = POLLIN};
    bool ended = poll(&watch, 1, 0) == 1 && (watch.revents & POLLIN);
    close(process);
    return ended;
}
