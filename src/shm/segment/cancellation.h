/* How a wait notices that its context's cancellation was cancelled. */
#ifndef TL_SHM_SEGMENT_CANCELLATION_H
#define TL_SHM_SEGMENT_CANCELLATION_H

#include "core/call.h"

/* A cancellation as one wait found it. It tells of any cancel since then, even after a reset. The
 * zeroed struct is never cancelled. */
typedef struct tl_cancel_watch {
    const _Atomic uint32_t *state; /* NULL if the context watches none */
    uint32_t uncancelled;
} tl_cancel_watch;

tl_cancel_watch tl_watch_cancellation(const tl_context *ctx);

static inline bool tl_was_cancelled(tl_cancel_watch watch) {
    return watch.state != NULL && atomic_load(watch.state) != watch.uncancelled;
}

/* Whether the context's cancellation is cancelled now. */
bool tl_is_cancelled(const tl_context *ctx);

/* Sleeps on a shared futex as tl_os_futex_wait does, but also ends on cancellation. */
void tl_sleep_unless_cancelled(tl_cancel_watch watch, const _Atomic uint32_t *word,
                               uint32_t expected, int64_t timeout_ns);

#endif
