/* The context: one calling thread's thread pool, random generator, buffer cache and last error. */
#ifndef TENLANE_CONTEXT_H
#define TENLANE_CONTEXT_H

#include "runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Every operation runs in a context. Only one thread at a time may be in a call on it, but it may
 * move between threads. A call that overlaps another thread's call returns `TL_ERR_BUSY`.
 */
typedef struct tl_context tl_context;

/** A thread count: as many as the CPU list or affinity mask and the cgroup CPU quota allow. */
#define TL_THREADS_AUTO 4294967295
/** The maximum thread count of a context. */
#define TL_MAX_THREADS 1024
/** One more than the highest CPU number in a CPU list. */
#define TL_MAX_CPUS 8192

/** Context flag: seed the generator from the options' `seed` and `stream`, not system entropy. */
#define TL_CONTEXT_SEEDED 1
/** Context flag: do not cache freed buffers for reuse. */
#define TL_CONTEXT_NO_CACHE 2

/** Options for `tl_context_create`. Zero is each field's default. */
typedef struct tl_context_options {
    /** `sizeof(tl_context_options)`. */
    size_t size;
    /** The number of compute threads, including the caller. The default, 1, starts no workers. */
    uint32_t threads;
    /** A combination of the `TL_CONTEXT_` flags. */
    uint32_t flags;
    /** The CPU affinity of the worker threads. The default is that of the calling thread. */
    const uint32_t *cpus;
    /** The length of `cpus`. */
    size_t cpu_count;
    /** The generator's seed. Needs `TL_CONTEXT_SEEDED`. */
    uint64_t seed;
    /** Selects one of the seed's independent random streams. Needs `TL_CONTEXT_SEEDED`. */
    uint64_t stream;
    /**
     * The maximum bytes of freed buffers to cache for reuse. The default is 128 MiB, and no limit
     * once the context has created a tape. Below that limit, the cache holds about the peak that
     * recent work needed.
     */
    uint64_t cache_limit;
} tl_context_options;

/** Creates a context and starts its worker threads. `options` and `error` may be NULL. */
tl_status tl_context_create(tl_runtime *runtime, const tl_context_options *options, tl_error *error,
                            tl_context **out);

/**
 * Stops the worker threads and frees the context. Its tensors stay valid. No thread of this process
 * may be in a call on it.
 */
void tl_context_destroy(tl_context *ctx);

/** The runtime that the context came from. The handle is borrowed: do not destroy it. */
tl_runtime *tl_context_runtime(const tl_context *ctx);

/** The error message of the context's last call, or an empty string. Valid until the next call. */
const char *tl_context_error(const tl_context *ctx);

/** The `errno` behind the context's last failure, or 0. */
int32_t tl_context_os_error(const tl_context *ctx);

/** Sets the thread count, or `TL_THREADS_AUTO`. On failure the context keeps the old one. */
tl_status tl_context_set_threads(tl_context *ctx, uint32_t threads);

/** The number of compute threads, including the caller. */
uint32_t tl_context_threads(const tl_context *ctx);

/**
 * Pins the context's worker threads, and no other thread, to these CPUs. An empty list resets them
 * to the calling thread's affinity. On failure the context keeps the old list.
 */
tl_status tl_context_set_cpus(tl_context *ctx, const uint32_t *cpus, size_t cpu_count);

/** Writes the first `capacity` CPUs of the context's list, ascending, and returns its length. */
size_t tl_context_cpus(const tl_context *ctx, uint32_t *cpus, size_t capacity);

/** Pins the calling thread to these CPUs. The affinity remains after the context is destroyed. */
tl_status tl_pin_calling_thread(tl_context *ctx, const uint32_t *cpus, size_t cpu_count);

/**
 * Restarts the context's generator at the beginning of random stream `stream` of `seed`. In a
 * forked child, a seeded generator gives `TL_ERR_FORKED` until this is called.
 */
tl_status tl_context_seed(tl_context *ctx, uint64_t seed, uint64_t stream);

/** Returns the context's cached buffers to the allocator. */
tl_status tl_context_empty_cache(tl_context *ctx);

#ifdef __cplusplus
}
#endif

#endif
