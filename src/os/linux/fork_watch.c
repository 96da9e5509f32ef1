/* Detecting a fork with a page that the kernel zeroes in the child (MADV_WIPEONFORK). */
#include "os/fork_watch.h"

#include <stddef.h>
#include <sys/mman.h>
#include <unistd.h>

/* qemu-user accepts MADV_WIPEONFORK but ignores it. It is detected by accepting invalid advice
 * too. */
enum { INVALID_ADVICE = 0x7ead };

void tl_os_fork_watch_open(tl_fork_watch *watch) {
    size_t bytes = sizeof *watch->page;
    void *page = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    watch->page = NULL;
    atomic_init(&watch->numbers, 0);
    if (page == MAP_FAILED) {
        return;
    }
    if (madvise(page, bytes, INVALID_ADVICE) == 0 || madvise(page, bytes, MADV_WIPEONFORK) != 0) {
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
        /* The counter is inherited, so this exceeds every ancestor's number. The first thread's CAS
         * wins. */
        uint64_t fresh = atomic_fetch_add(&watch->numbers, 1) + 1;
        if (atomic_compare_exchange_strong(watch->page, &number, fresh)) {
            number = fresh;
        }
    }
    return number;
}
