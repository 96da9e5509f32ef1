/* The frame of a public call: entering, cleaning up and leaving. */
#ifndef TL_CORE_CALL_H
#define TL_CORE_CALL_H

#include "core/error.h"
#include "core/memory.h"
#include "core/state.h"
#include "os/clock.h"

/* The body of a public function. `work` is evaluated once the context is entered:
 *     return TL_CALL(ctx, "softmax", softmax(ctx, x, axis, result));
 * Public functions do not nest, so `work` calls internal ones only. */
#define TL_CALL(ctx, operation, work) \
    (tl_enter(ctx, operation) ? tl_leave(ctx, work) : tl_refusal(ctx))

/* The same for a function that gives a new handle. `work` sets `*out` as its last step. */
#define TL_CALL_OUT(ctx, operation, out, work)        \
    ((out) != NULL ? (void)(*(out) = NULL) : (void)0, \
     TL_CALL(ctx, operation,                          \
             (out) != NULL ? (work) : tl_fail(ctx, TL_ERR_ARGUMENT, "out is NULL")))

static inline bool tl_enter(tl_context *ctx, const char *operation) {
    /* Acquire pairs with the release in tl_leave, so a context may move between threads. */
    if (ctx == NULL || atomic_exchange_explicit(&ctx->busy, true, memory_order_acquire)) {
        return false;
    }
    ctx->operation = operation;
    if (ctx->profile != NULL) {
        ctx->started_ns = tl_os_now_ns();
        ctx->flops = 0;
    }
    return true;
}

static inline tl_status tl_refusal(const tl_context *ctx) {
    return ctx == NULL ? TL_ERR_ARGUMENT : TL_ERR_BUSY;
}

/* Runs the cleanups, newest first, and returns `status`. Success clears the message. */
tl_status tl_leave(tl_context *ctx, tl_status status);

/* Has `run` called when the call ends. If that cannot be arranged, it calls `run` now with
 * TL_ERR_MEMORY and returns that, so the caller never cleans up itself. */
tl_status tl_defer(tl_context *ctx, tl_cleanup_fn *run, void *first, void *second);

/* When the call ends, stores `object` in the pointer variable at `out` if the call has succeeded,
 * and destroys it if not. Fails as tl_defer does. */
tl_status tl_hand_over(tl_context *ctx, tl_destroy_fn *destroy, void *object, void *out);

/* The same for an object that the operation gives to its caller itself. */
static inline tl_status tl_destroy_on_failure(tl_context *ctx, tl_destroy_fn *destroy,
                                              void *object) {
    return tl_hand_over(ctx, destroy, object, NULL);
}

/* As tl_allocate, but the block is released when the call ends. */
void *tl_scratch(tl_context *ctx, size_t bytes);

#endif
