/* Sleeping on a word of memory, spinning before that, and the clock that times both. */
#ifndef TL_OS_FUTEX_H
#define TL_OS_FUTEX_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef enum { TL_FUTEX_PRIVATE, TL_FUTEX_SHARED } tl_futex_scope;

/* Sleeps while `*word == expected`, for ever if `timeout_ns` is negative. It may return early, on
 * a signal or for no reason, so callers check their condition in a loop. */
void tl_os_futex_wait(const _Atomic uint32_t *word, uint32_t expected, int64_t timeout_ns,
                      tl_futex_scope scope);

/* Wakes up to `count` sleepers. INT32_MAX wakes all. */
void tl_os_futex_wake(const _Atomic uint32_t *word, int32_t count, tl_futex_scope scope);

/* Spins while `*word == expected`, for about `duration_ns` at most. Returns whether it changed,
 * with acquire ordering if so. */
bool tl_os_spin_while(const _Atomic uint32_t *word, uint32_t expected, int64_t duration_ns);

/* The monotonic clock. */
int64_t tl_os_now_ns(void);

#endif
