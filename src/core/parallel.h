/* The parallel loop. */
#ifndef TL_CORE_PARALLEL_H
#define TL_CORE_PARALLEL_H

#include "core/call.h"

/* Does items `begin` to `end - 1`. `thread` is below the context's thread count, and no two tasks
 * that run at once share it. A task must not allocate, fail or start another loop. */
typedef void tl_task_fn(const void *job, size_t begin, size_t end, uint32_t thread);

/* Does `count` items of roughly `item_cycles` CPU cycles each, on the caller alone if that is
 * little work. Where the ranges break depends on the threads, so an item's result must not. */
void tl_parallel(tl_context *ctx, size_t count, double item_cycles, tl_task_fn *task,
                 const void *job);

/* A quick test, which a job that is too small at any grain fails. */
static inline bool tl_may_split(const tl_context *ctx, double cycles) {
    return ctx->threads > 1 && cycles >= 2 * ctx->grain.finest;
}

/* A separate piece of scratch for each thread. */
typedef struct tl_thread_scratch {
    char *base;
    size_t stride;
} tl_thread_scratch;

tl_status tl_scratch_per_thread(tl_context *ctx, size_t bytes, tl_thread_scratch *scratch);

static inline void *tl_scratch_of(tl_thread_scratch scratch, uint32_t thread) {
    return scratch.base + scratch.stride * thread;
}

/* For the context alone. Replaces the pool, or on failure keeps the old one. */
tl_status tl_pool_replace(tl_context *ctx, uint32_t threads, const tl_cpu_set *cpus);
void tl_pool_stop(tl_context *ctx);

static inline tl_status tl_fail_unusable_cpus(tl_context *ctx, int os_error) {
    return tl_failure(
        tl_report(ctx, TL_ERR_ARGUMENT, os_error, "this process may use none of the listed CPUs"));
}

#endif
