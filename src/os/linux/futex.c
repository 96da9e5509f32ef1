/* Waiting on an address with Linux's futex system call. */
#include "os/futex.h"

#include "os/clock.h"

#include <errno.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* From the kernel's ABI. musl-gcc does not see <linux/futex.h>. */
enum { FUTEX_WAIT = 0, FUTEX_WAKE = 1, FUTEX_PRIVATE_FLAG = 128, FUTEX_32 = 2 };

/* futex_waitv, of Linux 5.16, has this number on x86-64 and AArch64. */
enum { FUTEX_WAITV_CALL = 449, POLL_NS = 10000000 };

typedef struct waitv_entry {
    uint64_t expected, address;
    uint32_t flags, reserved;
} waitv_entry;

static int operation(int plain, tl_futex_scope scope) {
    return scope == TL_FUTEX_PRIVATE ? plain | FUTEX_PRIVATE_FLAG : plain;
}

static struct timespec timespec_of(int64_t nanoseconds) {
    return (struct timespec){nanoseconds / TL_NS_PER_SECOND, nanoseconds % TL_NS_PER_SECOND};
}

static bool wait_times_out(const _Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns,
                           tl_futex_scope scope) {
    struct timespec timeout = timespec_of(timeout_ns);
    return syscall(SYS_futex, word, operation(FUTEX_WAIT, scope), expected,
                   timeout_ns < 0 ? NULL : &timeout) != 0 &&
           errno == ETIMEDOUT;
}

void tl_os_futex_wait(const _Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns,
                      tl_futex_scope scope) {
    wait_times_out(word, expected, timeout_ns, scope);
}

void tl_os_futex_wait_either(const _Atomic uint32_t *shared, uint32_t shared_expected,
                             const _Atomic uint32_t *own, uint32_t own_expected,
                             int64_t timeout_ns) {
    const waitv_entry both[] = {{shared_expected, (uintptr_t)shared, FUTEX_32, 0},
                                {own_expected, (uintptr_t)own, FUTEX_32 | FUTEX_PRIVATE_FLAG, 0}};
    int64_t deadline = tl_os_now_ns() + timeout_ns;
    struct timespec until = timespec_of(deadline);
    if (syscall(FUTEX_WAITV_CALL, both, 2L, 0L, &until, (long)CLOCK_MONOTONIC) >= 0 ||
        errno == EAGAIN || errno == ETIMEDOUT || errno == EINTR) {
        return;
    }
    /* The kernel lacks the call, or a seccomp filter refuses it. */
    int64_t left = timeout_ns;
    while (
        left > 0 && atomic_load(own) == own_expected &&
        wait_times_out(shared, shared_expected, left < POLL_NS ? left : POLL_NS, TL_FUTEX_SHARED)) {
        left = deadline - tl_os_now_ns();
    }
}

bool tl_os_futex_wake(const _Atomic uint32_t *word, int32_t count, tl_futex_scope scope) {
    return syscall(SYS_futex, word, operation(FUTEX_WAKE, scope), count) > 0;
}
