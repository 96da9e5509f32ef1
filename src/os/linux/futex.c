/* Waiting on an address with Linux's futex system call. */
#include "os/futex.h"

#include "os/clock.h"

#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* From the kernel's ABI. musl-gcc does not see <linux/futex.h>. */
enum { FUTEX_WAIT = 0, FUTEX_WAKE = 1, FUTEX_PRIVATE_FLAG = 128 };

static int operation(int plain, tl_futex_scope scope) {
    return scope == TL_FUTEX_PRIVATE ? plain | FUTEX_PRIVATE_FLAG : plain;
}

void tl_os_futex_wait(const _Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns,
                      tl_futex_scope scope) {
    struct timespec timeout = {timeout_ns / TL_NS_PER_SECOND, timeout_ns % TL_NS_PER_SECOND};
    syscall(SYS_futex, word, operation(FUTEX_WAIT, scope), expected,
            timeout_ns < 0 ? NULL : &timeout);
}

void tl_os_futex_wake(const _Atomic uint32_t *word, int32_t count, tl_futex_scope scope) {
    syscall(SYS_futex, word, operation(FUTEX_WAKE, scope), count);
}
