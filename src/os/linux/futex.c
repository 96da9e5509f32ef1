/* Sleeping on a word of memory, spinning before that, and the clock that times both. */
#include "os/futex.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* From the kernel's ABI. musl-gcc does not see <linux/futex.h>. */
enum { FUTEX_WAIT = 0, FUTEX_WAKE = 1, FUTEX_PRIVATE_FLAG = 128 };

enum { NS_PER_SECOND = 1000000000, PAUSES_PER_CLOCK_READING = 32, YIELD_AFTER_NS = 4000 };

static int operation(int plain, tl_futex_scope scope) {
    return scope == TL_FUTEX_PRIVATE ? plain | FUTEX_PRIVATE_FLAG : plain;
}

void tl_os_futex_wait(const _Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns,
                      tl_futex_scope scope) {
    struct timespec timeout = {timeout_ns / NS_PER_SECOND, timeout_ns % NS_PER_SECOND};
    syscall(SYS_futex, word, operation(FUTEX_WAIT, scope), expected,
            timeout_ns < 0 ? NULL : &timeout);
}

void tl_os_futex_wake(const _Atomic uint32_t *word, int32_t count, tl_futex_scope scope) {
    syscall(SYS_futex, word, operation(FUTEX_WAKE, scope), count);
}

static void pause_briefly(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
}

bool tl_os_spin_while(const _Atomic uint32_t *word, uint32_t expected, int64_t duration_ns) {
    int64_t deadline = 0;
    for (;;) {
        for (int i = 0; i < PAUSES_PER_CLOCK_READING; i++) {
            if (atomic_load_explicit(word, memory_order_acquire) != expected) {
                return true;
            }
            pause_briefly();
        }
        int64_t now = tl_os_now_ns();
        deadline = deadline != 0 ? deadline : now + duration_ns;
        if (now >= deadline) {
            return false;
        }
        /* The thread that is waited for, or some other, may be waiting for this core. */
        if (now >= deadline - duration_ns + YIELD_AFTER_NS) {
            syscall(SYS_sched_yield);
        }
    }
}

int64_t tl_os_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * NS_PER_SECOND + now.tv_nsec;
}
