/* Calls and their frames.
 *
 * Each operation runs in a frame (tl_frame in state.h), which has its name, the tensors that it
 * reads and writes, and the cleanups to run when it returns. An operation's body can therefore
 * return at any point without freeing anything. A public call opens the outermost frame, and an
 * operation that calls another opens a nested one. */
#ifndef TL_CORE_CALL_H
#define TL_CORE_CALL_H

#include "core/error.h"
#include "core/memory.h"
#include "core/state.h"
#include "os/clock.h"

/* A public function: takes the context's busy flag, and evaluates `body` in the outermost frame.
 *     return TL_CALL(ctx, "softmax", softmax(ctx, x, axis, result));
 * `body` cannot call a public function on the same context, which would give TL_ERR_BUSY. */
#define TL_CALL(ctx, operation, body) \
    (tl_enter(ctx, operation) ? tl_leave(ctx, body) : tl_refusal(ctx))

/* The same for a function that returns a new handle. `body` sets `*out` as its last step. */
#define TL_CALL_OUT(ctx, operation, out, body)        \
    ((out) != NULL ? (void)(*(out) = NULL) : (void)0, \
     TL_CALL(ctx, operation,                          \
             (out) != NULL ? (body) : tl_fail(ctx, TL_ERR_ARGUMENT, "out is NULL")))

/* Evaluates `body` in a nested frame, inside a call. An operation that others call is exported as
 * `tl_op_name`, with the parameters of its public function:
 *     return TL_NESTED(ctx, "softmax", softmax(ctx, x, axis, result));
 *
 * - On success the results are complete, as after a public call. A new one belongs to the calling
 *   operation, which usually passes it to tl_destroy_later.
 * - On failure there is no new result and no destination has been written. The message is
 *   "outer: inner: cause". The calling operation may return the status, or recover.
 * - Either way the nested frame's temporaries are freed, and no others.
 * - A destination is checked for overlap with the nested frame's inputs only. To write its own
 *   result, the calling operation passes the tensor that tl_result gave it, and does so only when
 *   nothing later can fail, because a failed call must leave its destination unwritten.
 * - The profiler counts the time and the FLOPs as part of the public call. */
#define TL_NESTED(ctx, name, body) \
    (tl_open_frame(ctx, &(tl_frame){.operation = (name)}), tl_close_frame(ctx, body))

static inline bool tl_enter(tl_context *ctx, const char *operation) {
    /* Acquire pairs with the release in tl_leave, so a context may move between threads. */
    if (ctx == NULL || atomic_exchange_explicit(&ctx->busy, true, memory_order_acquire)) {
        return false;
    }
    ctx->outermost.operation = operation;
    ctx->tracker = NULL;
    ctx->has_rule = false;
    if (ctx->profile != NULL) {
        ctx->started_ns = tl_os_now_ns();
        ctx->flops = 0;
        ctx->kernel = NULL;
    }
    return true;
}

/* Why tl_enter returned false. */
static inline tl_status tl_refusal(const tl_context *ctx) {
    return ctx == NULL ? TL_ERR_ARGUMENT : TL_ERR_BUSY;
}

/* Runs the outermost frame's cleanups, newest first, releases the busy flag and returns `status`.
 * Success clears the error message. */
tl_status tl_leave(tl_context *ctx, tl_status status);

/* The two halves of TL_NESTED. `frame` is zeroed except for its operation's name. */
void tl_open_frame(tl_context *ctx, tl_frame *frame);
tl_status tl_close_frame(tl_context *ctx, tl_status status);

/* The frame's `operand_count` operands, in the order in which they were noted. */
static inline const tl_operand *tl_operands(const tl_frame *frame) {
    return frame->operand_count <= TL_INLINE_OPERANDS ? frame->inline_operands
                                                      : frame->heap_operands;
}

/* The slow path of tl_note_operand. */
__attribute__((cold)) tl_status tl_note_heap_operand(tl_context *ctx, tl_operand operand);

/* Adds `tensor` to the current frame's operands. An input must stay valid until the frame closes. A
 * result is valid only until the frame's cleanups run, and only while the operation succeeds.
 * Operations reach this through tensor/check.h and tensor/result.h. It can fail for lack of memory
 * only past TL_INLINE_OPERANDS. */
static inline tl_status tl_note_operand(tl_context *ctx, tl_operand_role role,
                                        const struct tl_tensor *tensor) {
    tl_frame *frame = ctx->frame;
    if (frame->operand_count >= TL_INLINE_OPERANDS) {
        return tl_note_heap_operand(ctx, (tl_operand){tensor, role});
    }
    frame->inline_operands[frame->operand_count++] = (tl_operand){tensor, role};
    return TL_OK;
}

/* Has `run` called when the current frame closes. If there is no memory to record that, it calls
 * `run` at once with TL_ERR_MEMORY and returns that, so the caller never cleans up itself. */
tl_status tl_defer(tl_context *ctx, tl_cleanup_fn *run, void *first, void *second);

/* When the current frame closes, stores `object` in the pointer variable at `out` if the operation
 * has succeeded, and destroys it if not. Fails as tl_defer does. */
tl_status tl_hand_over(tl_context *ctx, tl_destroy_fn *destroy, void *object, void *out);

/* Destroys `object` if the operation fails. Otherwise the operation itself hands it over. */
static inline tl_status tl_destroy_on_failure(tl_context *ctx, tl_destroy_fn *destroy,
                                              void *object) {
    return tl_hand_over(ctx, destroy, object, NULL);
}

/* As tl_allocate, but the block is released when the current frame closes. */
void *tl_scratch(tl_context *ctx, size_t bytes);

#endif
