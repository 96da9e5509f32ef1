/* The context: one thread's lane, with its own workers, generator, cache and last error. */
#ifndef TENLANE_CONTEXT_H
#define TENLANE_CONTEXT_H

#include "runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Every operation runs in a context. One thread at a time may be inside it, and it may move
 * between threads. A call that finds another thread inside returns `TL_ERR_BUSY`.
 */
typedef struct tl_context tl_context;

/** A thread count: as many as the CPU list or affinity mask and the cgroup CPU quota allow. */
#define TL_THREADS_AUTO 4294967295
/** The most threads in a context. */
#define TL_MAX_THREADS 1024
/** One more than the highest CPU number in a CPU list. */
#define TL_MAX_CPUS 8192

/** Context flag: use the options' `seed` and `stream`, and not the system's entropy. */
#define TL_CONTEXT_SEEDED 1
/** Context flag: keep no freed buffers for reuse. */
#define TL_CONTEXT_NO_CACHE 2

/** Options for `tl_context_create`. Zero is each field's default. */
typedef struct tl_context_options {
    /** `sizeof(tl_context_options)`. */
    size_t size;
    /** The threads that compute, the caller included. The default is one, which starts none. */
    uint32_t threads;
    /** A combination of the `TL_CONTEXT_` flags. */
    uint32_t flags;
    /** The CPUs that the workers may run on. The default is those of the calling thread. */
    const uint32_t *cpus;
    /** The length of `cpus`. */
    size_t cpu_count;
    /** The generator's seed. Needs `TL_CONTEXT_SEEDED`. */
    uint64_t seed;
    /** Picks one of the seed's independent sequences. Needs `TL_CONTEXT_SEEDED`. */
    uint64_t stream;
    /**
     * The most bytes of freed buffers to keep for reuse. The default is 128 MiB. Below that, the
     * cache holds about what recent work needed at once.
     */
    uint64_t cache_limit;
} tl_context_options;

/** Creates a context and starts its workers. `options` and `error` may be NULL. */
tl_status tl_context_create(tl_runtime *runtime, const tl_context_options *options, tl_error *error,
                            tl_context **out);

/**
 * Stops the workers and frees the context. Its tensors stay valid. No thread of this process may
 * be inside it.
 */
void tl_context_destroy(tl_context *ctx);

/** The runtime that the context came from. The handle is borrowed: do not destroy it. */
tl_runtime *tl_context_runtime(const tl_context *ctx);

/** Why the context's last call failed, or an empty text. It lasts until the next call. */
const char *tl_context_error(const tl_context *ctx);

/** The `errno` behind the context's last failure, or 0. */
int32_t tl_context_os_error(const tl_context *ctx);

/** Sets the thread count, or `TL_THREADS_AUTO`. On failure the context keeps the old one. */
tl_status tl_context_set_threads(tl_context *ctx, uint32_t threads);

/** The number of threads that compute, the caller included. */
uint32_t tl_context_threads(const tl_context *ctx);

/**
 * Binds the context's workers, and no other thread, to these CPUs. An empty list gives them the
 * calling thread's CPUs again. On failure the context keeps the old list.
 */
tl_status tl_context_set_cpus(tl_context *ctx, const uint32_t *cpus, size_t cpu_count);

/** Writes the first `capacity` CPUs of the context's list, ascending, and returns its length. */
size_t tl_context_cpus(const tl_context *ctx, uint32_t *cpus, size_t capacity);

/** Binds the calling thread to these CPUs. The binding outlasts the context. */
tl_status tl_pin_calling_thread(tl_context *ctx, const uint32_t *cpus, size_t cpu_count);

/**
 * Restarts the context's generator at the beginning of sequence `stream` of `seed`. In a forked
 * child, a seeded generator gives `TL_ERR_FORKED` until this is called.
 */
tl_status tl_context_seed(tl_context *ctx, uint64_t seed, uint64_t stream);

/** Returns the buffers that the context keeps for reuse to the allocator. */
tl_status tl_context_empty_cache(tl_context *ctx);

#ifdef __cplusplus
}
#endif

#endif
