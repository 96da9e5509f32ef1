/* Futexes: sleeping until a 32-bit word changes, and waking the sleepers. */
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

/* The same on a shared word and a private one at once: it sleeps while both have their values.
 * `timeout_ns` is not negative. A system that cannot sleep on two words looks at the private one
 * every 10 ms. */
void tl_os_futex_wait_either(const _Atomic uint32_t *shared, uint32_t shared_expected,
                             const _Atomic uint32_t *own, uint32_t own_expected,
                             int64_t timeout_ns);

/* Wakes `count` sleepers, or all if there are fewer, and returns whether there was one. Waking more
 * is harmless. It is async-signal-safe, but may change errno. */
bool tl_os_futex_wake(const _Atomic uint32_t *word, int32_t count, tl_futex_scope scope);

#endif
