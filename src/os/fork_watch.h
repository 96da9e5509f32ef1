/* Telling a process from its forked children, without a pthread_atfork handler. */
#ifndef TL_OS_FORK_WATCH_H
#define TL_OS_FORK_WATCH_H

#include <stdatomic.h>
#include <stdint.h>

typedef struct tl_fork_watch {
    _Atomic uint64_t *page;   /* reads zero after a fork; NULL where the kernel cannot do that */
    _Atomic uint64_t numbers; /* handed out so far, by this process and its ancestors */
} tl_fork_watch;

void tl_os_fork_watch_open(tl_fork_watch *watch);
void tl_os_fork_watch_close(tl_fork_watch *watch);

/* A number, never zero, that is fixed within a process and differs from each ancestor's. */
uint64_t tl_os_process_number(tl_fork_watch *watch);

#endif
