/* Telling a process from its forked children, without a pthread_atfork handler. */
#ifndef TL_OS_FORK_WATCH_H
#define TL_OS_FORK_WATCH_H

#include <stdatomic.h>
#include <stdint.h>

typedef struct tl_fork_watch {
    _Atomic uint64_t *page;   /* the kernel zeroes it in a child; NULL where it cannot */
    _Atomic uint64_t numbers; /* process numbers issued, here and in ancestors */
} tl_fork_watch;

void tl_os_fork_watch_open(tl_fork_watch *watch);
void tl_os_fork_watch_close(tl_fork_watch *watch);

/* A nonzero number that is constant within a process, and differs from that of each ancestor. */
uint64_t tl_os_process_number(tl_fork_watch *watch);

#endif
