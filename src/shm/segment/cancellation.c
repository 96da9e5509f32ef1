/* Cancellations. Each is one private futex, on which a wait sleeps beside its own. Cancelling takes
 * no lock and needs no list of waiters, so a signal handler or a forked child can do it. */
#include "shm/segment/cancellation.h"

#include "core/context.h"
#include "os/futex.h"
#include "tenlane/cancellation.h"

#include <errno.h>

/* A cancel and a reset each add one to the state, so it is odd while cancelled. */
enum { CANCELLED = 1 };

static tl_status create(tl_context *ctx, tl_cancellation **out) {
    tl_cancellation *cancellation = tl_object_allocate(ctx, sizeof *cancellation);
    TL_TRY(tl_allocated(cancellation));
    atomic_init(&cancellation->references, 1);
    *out = cancellation;
    return TL_OK;
}

tl_status tl_cancellation_create(tl_context *ctx, tl_cancellation **out) {
    return TL_CALL_OUT(ctx, "cancellation_create", out, create(ctx, out));
}

void tl_cancellation_destroy(tl_cancellation *cancellation) {
    tl_cancellation_release(cancellation);
}

void tl_cancellation_cancel(tl_cancellation *cancellation) {
    if (cancellation != NULL) {
        int interrupted_errno = errno;
        atomic_fetch_or(&cancellation->state, CANCELLED);
        tl_os_futex_wake(&cancellation->state, INT32_MAX, TL_FUTEX_PRIVATE);
        errno = interrupted_errno;
    }
}

/* If the CAS fails, it was not cancelled, or another reset came first. */
void tl_cancellation_reset(tl_cancellation *cancellation) {
    if (cancellation != NULL) {
        uint32_t cancelled = atomic_load(&cancellation->state) | CANCELLED;
        atomic_compare_exchange_strong(&cancellation->state, &cancelled, cancelled + 1);
    }
}

bool tl_cancellation_is_cancelled(const tl_cancellation *cancellation) {
    return cancellation != NULL && (atomic_load(&cancellation->state) & CANCELLED);
}

static tl_status set_cancellation(tl_context *ctx, tl_cancellation *cancellation) {
    tl_cancellation *old = ctx->cancellation;
    if (cancellation != NULL) {
        atomic_fetch_add(&cancellation->references, 1);
    }
    ctx->cancellation = cancellation;
    tl_cancellation_release(old);
    return TL_OK;
}

tl_status tl_context_set_cancellation(tl_context *ctx, tl_cancellation *cancellation) {
    return TL_CALL(ctx, "context_set_cancellation", set_cancellation(ctx, cancellation));
}

tl_cancel_watch tl_watch_cancellation(const tl_context *ctx) {
    if (ctx->cancellation == NULL) {
        return (tl_cancel_watch){0};
    }
    const _Atomic uint32_t *state = &ctx->cancellation->state;
    return (tl_cancel_watch){state, atomic_load(state) & ~(uint32_t)CANCELLED};
}

bool tl_is_cancelled(const tl_context *ctx) {
    return tl_cancellation_is_cancelled(ctx->cancellation);
}

void tl_sleep_unless_cancelled(tl_cancel_watch watch, const _Atomic uint32_t *word,
                               uint32_t expected, int64_t timeout_ns) {
    if (watch.state == NULL) {
        tl_os_futex_wait(word, expected, timeout_ns, TL_FUTEX_SHARED);
    } else {
        tl_os_futex_wait_either(word, expected, watch.state, watch.uncancelled, timeout_ns);
    }
}
