/* Who this process is, how it differs from its forked children, the date, and entropy. Functions in
 * this folder that return `int` return 0 or an errno. */
#ifndef TL_OS_PROCESS_H
#define TL_OS_PROCESS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct tl_fork_watch {
    _Atomic uint64_t *page;   /* reads zero after a fork; NULL where the kernel cannot do that */
    _Atomic uint64_t numbers; /* handed out so far, by this process and its ancestors */
} tl_fork_watch;

void tl_os_fork_watch_open(tl_fork_watch *watch);
void tl_os_fork_watch_close(tl_fork_watch *watch);

/* A number, never zero, that is fixed within a process and differs from each ancestor's. */
uint64_t tl_os_process_number(tl_fork_watch *watch);

int tl_os_entropy(void *buffer, size_t bytes);

uint32_t tl_os_user_id(void);
uint32_t tl_os_process_id(void);

/* Never zero. Unlike a pthread_t, it is not given again in a forked child. */
uint32_t tl_os_thread_id(void);

/* The inode of this process's pid namespace, outside which its process ids mean nothing. */
int tl_os_pid_namespace(uint64_t *inode);

/* True only if it is certain that the process has ended. A zombie has. */
bool tl_os_has_ended(uint32_t process_id);

int64_t tl_os_calendar_seconds(void);

#endif
