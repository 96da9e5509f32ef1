/* Ending waits from another thread or from a signal handler. */
#ifndef TENLANE_CANCELLATION_H
#define TENLANE_CANCELLATION_H

#include "context.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A flag that ends the waits of every context that watches it. Threads may share it.
 *
 * While it is cancelled, each call that is given a nonzero timeout fails with `TL_ERR_CANCELLED`,
 * even if it would not have had to wait. As after a timeout, the call has taken nothing and left
 * nothing behind. Calls with a zero timeout or none run as usual, except that creating, opening or
 * unlinking a name ends too if another process holds it up for more than about 10 ms, and
 * `tl_model_run` ends at the next iteration of a loop.
 *
 * It belongs to one process. A forked child has a copy of its own, in the state that it had at the
 * fork, which the child's inherited contexts watch.
 */
typedef struct tl_cancellation tl_cancellation;

/** Creates a cancellation that is not cancelled, and that no context watches yet. */
tl_status tl_cancellation_create(tl_context *ctx, tl_cancellation **out);

/**
 * Destroys the handle, which no signal handler may use afterwards. Contexts that watch it keep it
 * in its last state. NULL is allowed.
 */
void tl_cancellation_destroy(tl_cancellation *cancellation);

/**
 * Ends the waits in progress, and all later ones until a reset. It does not wait for them to
 * return. It is async-signal-safe, and keeps `errno`. NULL is allowed.
 */
void tl_cancellation_cancel(tl_cancellation *cancellation);

/**
 * Lets later waits run again. Those that were in progress when it was cancelled still end. It is
 * async-signal-safe. NULL is allowed.
 */
void tl_cancellation_reset(tl_cancellation *cancellation);

/** Whether it is cancelled, which NULL is not. It is async-signal-safe. */
bool tl_cancellation_is_cancelled(const tl_cancellation *cancellation);

/**
 * Makes the context watch `cancellation` in place of any other, or none if it is NULL. It may come
 * from any context or runtime.
 */
tl_status tl_context_set_cancellation(tl_context *ctx, tl_cancellation *cancellation);

#ifdef __cplusplus
}
#endif

#endif
