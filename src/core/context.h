/* The inside of a context, and the frame of a public call: entering, cleaning up and leaving. */
#ifndef TL_CORE_CONTEXT_H
#define TL_CORE_CONTEXT_H

#include "core/error.h"
#include "core/grain.h"
#include "core/memory.h"
#include "core/runtime.h"
#include "os/cpu.h"
#include "os/futex.h"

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

/* Runs when the call ends, with the call's status. It cannot fail. */
typedef void tl_cleanup_fn(tl_context *ctx, tl_status status, void *first, void *second);

typedef struct tl_cleanup {
    tl_cleanup_fn *run;
    void *first, *second;
    struct tl_cleanup *next;
    bool allocated;
} tl_cleanup;

enum { TL_INLINE_CLEANUPS = 16, TL_NOTED_INPUTS = 16 };

typedef struct tl_generator {
    uint64_t seed, stream, counter;
    uint64_t process; /* the one that set the seed; zero before the first use */
    bool seeded;      /* by the user, and not from entropy */
} tl_generator;

struct tl_context {
    atomic_bool busy;
    tl_runtime *runtime;
    tl_heap *heap;
    tl_isa isa;

    uint32_t threads;
    tl_grain grain;
    struct tl_pool *pool;
    tl_generator generator;
    struct tl_profile *profile; /* NULL unless the context is being profiled */

    /* The call in progress. */
    const char *operation; /* static text */
    int64_t started_ns;    /* set only for a profile */
    double flops;          /* an operation that is made of products notes their size here */
    tl_cleanup *cleanups;
    size_t cleanup_count;
    size_t input_count; /* may pass TL_NOTED_INPUTS; see tl_check_input */
    const struct tl_tensor *inputs[TL_NOTED_INPUTS];
    tl_cleanup inline_cleanups[TL_INLINE_CLEANUPS];

    tl_error error;
    tl_cpu_set cpus; /* empty when the workers are not bound */
};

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

/* Adds the call that is ending to the profile. */
void tl_profile_call(tl_context *ctx);

/* Has `run` called when the call ends. If that cannot be arranged, it calls `run` now with
 * TL_ERR_MEMORY and returns that, so the caller never cleans up itself. */
tl_status tl_defer(tl_context *ctx, tl_cleanup_fn *run, void *first, void *second);

/* As tl_allocate, but the block is released when the call ends. */
void *tl_scratch(tl_context *ctx, size_t bytes);

/* Gives the generator as it stands in `*start`, and moves it past `blocks` Philox counters. Call
 * it after all else that can fail, because a failed call must not move the generator. */
tl_status tl_draw(tl_context *ctx, uint64_t blocks, tl_generator *start);

#endif
