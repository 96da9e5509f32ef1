/* Busy-waiting on a word, for waits that are likely to be shorter than a futex sleep. */
#ifndef TL_OS_SPIN_H
#define TL_OS_SPIN_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Spins while `*word == expected`, for about `duration_ns` at most. Returns whether it changed,
 * with acquire ordering if so. */
bool tl_os_spin_while(const _Atomic uint32_t *word, uint32_t expected, int64_t duration_ns);

#endif
