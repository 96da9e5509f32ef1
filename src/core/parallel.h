/* The parallel for loop, on a context's thread pool. */
#ifndef TL_CORE_PARALLEL_H
#define TL_CORE_PARALLEL_H

#include "core/call.h"

/* Processes items `begin` to `end - 1`. `thread` is below the context's thread count, and no two
 * concurrent tasks share it. A task must not allocate, fail or start another loop. */
typedef void tl_task_fn(const void *job, size_t begin, size_t end, uint32_t thread);

/* Processes `count` items of roughly `item_cycles` CPU cycles each, on the calling thread alone if
 * that is little work. The split into ranges depends on the thread count, so an item's result must
 * not depend on the split. */
void tl_parallel(tl_context *ctx, size_t count, double item_cycles, tl_task_fn *task,
                 const void *job);

/* A cheap early test: false for a job that is too small to split at any grain size. */
static inline bool tl_may_split(const tl_context *ctx, double cycles) {
    return ctx->threads > 1 && cycles >= 2 * ctx->grain.finest;
}

/* A separate scratch buffer for each thread, freed when the current frame closes. */
typedef struct tl_thread_scratch {
    char *base;
    size_t stride;
} tl_thread_scratch;

tl_status tl_scratch_per_thread(tl_context *ctx, size_t bytes, tl_thread_scratch *scratch);

static inline void *tl_scratch_of(tl_thread_scratch scratch, uint32_t thread) {
    return scratch.base + scratch.stride * thread;
}

/* Only context.c calls these. If tl_pool_replace fails, the old pool stays. */
tl_status tl_pool_replace(tl_context *ctx, uint32_t threads, const tl_cpu_set *cpus);
void tl_pool_stop(tl_context *ctx);

static inline tl_status tl_fail_unusable_cpus(tl_context *ctx, int os_error) {
    return tl_failure(
        tl_report(ctx, TL_ERR_ARGUMENT, os_error, "this process may use none of the listed CPUs"));
}

#endif
