/* A named mutex, semaphore and barrier that work across processes and survive a process's death. */
#ifndef TENLANE_SYNC_H
#define TENLANE_SYNC_H

#include "shared.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A held mutex or semaphore permit. It may move between threads, and outlive the handle that it
 * came from. If its process dies, the lock or permit is released.
 */
typedef struct tl_guard tl_guard;

/** Releases the lock or permit. A guard that was inherited over `fork` releases nothing. */
void tl_guard_destroy(tl_guard *guard);

/**
 * A lock between threads and processes. It is neither recursive nor fair. Any number of threads,
 * and forked children, may use one handle.
 */
typedef struct tl_mutex tl_mutex;

/** Creates an unlocked mutex. Names and holders are as for `tl_shared_create`. */
tl_status tl_mutex_create(tl_context *ctx, const char *name, const tl_shared_options *options,
                          tl_mutex **out);

/** Opens a mutex. */
tl_status tl_mutex_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                        tl_mutex **out);

/**
 * The mutex embedded in the segment of a shared tensor or a writable bundle, given a tensor of it
 * or a view of one. It is advisory: it excludes only callers that lock it too. Fails with
 * `TL_ERR_ARGUMENT` for any other tensor, and with `TL_ERR_NOT_FOUND` once the segment has been
 * unlinked.
 */
tl_status tl_shared_mutex(tl_context *ctx, const tl_tensor *tensor, tl_mutex **out);

/** Destroys the handle. Its guards stay valid. */
void tl_mutex_destroy(tl_mutex *mutex);

/**
 * Waits for the lock. `holder_died`, which may be NULL, receives whether the previous owner died
 * while holding it, in which case the data that it protects may be half written. Fails with
 * `TL_ERR_TIMEOUT`.
 */
tl_status tl_mutex_lock(tl_context *ctx, tl_mutex *mutex, int64_t timeout_ns, bool *holder_died,
                        tl_guard **out);

/** A counting semaphore. Any number of threads, and forked children, may use one handle. */
typedef struct tl_semaphore tl_semaphore;

/** The maximum `limit` of a semaphore. */
#define TL_MAX_PERMITS 65536

/**
 * Creates a semaphore with `permits` permits. There can never be more than `limit`, those held as
 * guards included.
 */
tl_status tl_semaphore_create(tl_context *ctx, const char *name, uint32_t permits, uint32_t limit,
                              const tl_shared_options *options, tl_semaphore **out);

/** Opens a semaphore. */
tl_status tl_semaphore_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                            tl_semaphore **out);

/** Destroys the handle. Its guards stay valid. */
void tl_semaphore_destroy(tl_semaphore *semaphore);

/** Waits for a permit, and holds it as a guard. Fails with `TL_ERR_TIMEOUT`. */
tl_status tl_semaphore_acquire(tl_context *ctx, tl_semaphore *semaphore, int64_t timeout_ns,
                               tl_guard **out);

/** Waits for a permit and consumes it, as `sem_wait` does. Fails with `TL_ERR_TIMEOUT`. */
tl_status tl_semaphore_wait(tl_context *ctx, tl_semaphore *semaphore, int64_t timeout_ns);

/** Adds a permit. Fails with `TL_ERR_LIMIT` if that would exceed the semaphore's limit. */
tl_status tl_semaphore_post(tl_context *ctx, tl_semaphore *semaphore);

/** The number of permits that could be taken now, including those that dead processes held. */
tl_status tl_semaphore_available(tl_context *ctx, tl_semaphore *semaphore, uint32_t *permits);

/**
 * A barrier for a fixed number of parties, reusable for any number of rounds. Any number of
 * threads, and forked children, may use one handle.
 */
typedef struct tl_barrier tl_barrier;

/** Creates a barrier that releases its waiters each time `parties` callers have arrived. */
tl_status tl_barrier_create(tl_context *ctx, const char *name, uint32_t parties,
                            const tl_shared_options *options, tl_barrier **out);

/**
 * Opens a barrier. If a handle that created or opened it dies while fewer than `parties` have
 * joined, and before a round has passed since it was created or last broken, that counts as a
 * party's death.
 */
tl_status tl_barrier_open(tl_context *ctx, const char *name, const tl_shared_options *options,
                          tl_barrier **out);

/** Destroys the handle. If it had joined, that party is gone, and the others' later waits fail. */
void tl_barrier_destroy(tl_barrier *barrier);

/**
 * Registers the handle as a party, so that destroying it breaks the barrier as its death does. The
 * first wait does this too. A forked child that inherited the handle is unknown until it joins.
 */
tl_status tl_barrier_join(tl_context *ctx, tl_barrier *barrier);

/**
 * Waits for the other parties. `leader`, which may be NULL, is true for one caller of each round.
 * After `TL_ERR_TIMEOUT` or `TL_ERR_CANCELLED` the caller no longer counts as waiting. Once a party
 * is gone, this and every later wait fails with `TL_ERR_PEER_DIED`, until the barrier is reset.
 * Either every caller that counts in a round gets `TL_OK` or none does, however late it wakes.
 */
tl_status tl_barrier_wait(tl_context *ctx, tl_barrier *barrier, int64_t timeout_ns, bool *leader);

/** Removes the parties that are gone, so that others can take their place. */
tl_status tl_barrier_reset(tl_context *ctx, tl_barrier *barrier);

#ifdef __cplusplus
}
#endif

#endif
