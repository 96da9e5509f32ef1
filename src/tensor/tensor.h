/* Making tensors and handles inside a call. */
#ifndef TL_TENSOR_TENSOR_H
#define TL_TENSOR_TENSOR_H

#include "core/call.h"
#include "tensor/layout.h"

/* Checks that a caller's `shape` can be read, and that `rank` is within the limit. */
static inline tl_status tl_check_shape_argument(tl_context *ctx, const int64_t *shape,
                                                size_t rank) {
    TL_REQUIRE(ctx, rank <= TL_MAX_RANK, TL_ERR_LIMIT,
               "rank %zu is past the limit of %d (TL_MAX_RANK)", rank, TL_MAX_RANK);
    TL_REQUIRE(ctx, shape != NULL || rank == 0, TL_ERR_ARGUMENT, "shape is NULL");
    return TL_OK;
}

/* Checks a user's dtype, rank and shape, and fills in a row-major tensor with no storage and no
 * data. Its size in bytes is below 2^60. */
tl_status tl_describe(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                      tl_tensor *description);

/* A new, writable, uninitialised tensor with the dtype, shape and dense strides of
 * `description`. */
tl_status tl_tensor_allocate(tl_context *ctx, const tl_tensor *description, tl_tensor **out);

/* tl_describe, then tl_tensor_allocate. */
tl_status tl_tensor_new(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                        tl_tensor **out);

/* A new tensor equal to `description`, data pointer included, that owns `memory`. On failure
 * `memory` is not released. */
tl_status tl_tensor_wrap(tl_context *ctx, const tl_tensor *description,
                         const tl_foreign_memory *memory, tl_tensor **out);

/* A new handle equal to `view`, with its own reference to the storage. The view's dtype may differ
 * from that of other handles on the storage. It is not tracked. */
tl_status tl_tensor_handle(tl_context *ctx, const tl_tensor *view, tl_tensor **out);

/* tl_tensor_destroy as a tl_destroy_fn. */
void tl_tensor_destroy_untyped(void *tensor);

/* Each drops a reference that is not a handle's. */
void tl_storage_release(tl_storage *storage);
void tl_tracker_release(tl_tracker *tracker);

/* Relaxed, because only the recording context goes on to use the tape. */
static inline const tl_context *tl_recorder_of(const tl_tracker *tracker) {
    return atomic_load_explicit(&tracker->recorder, memory_order_relaxed);
}

/* Whether a tape has saved the storage of `x`. Acquire orders the tape's reads before a write. */
static inline bool tl_is_pinned(const tl_tensor *x) {
    return x->storage != NULL && atomic_load_explicit(&x->storage->pins, memory_order_acquire) != 0;
}

/* The lease on the memory of `x`, or NULL. A view within a call may have no storage. */
static inline tl_lease *tl_lease_of(const tl_tensor *x) {
    return x->storage != NULL ? x->storage->foreign.lease : NULL;
}

/* Call it before writing to a caller's tensor, or giving out a pointer that can. */
static inline void tl_before_write(const tl_tensor *x) {
    tl_lease *lease = tl_lease_of(x);
    if (__builtin_expect(lease != NULL, 0) && lease->before_write != NULL && !x->read_only) {
        lease->before_write(lease);
    }
}

static inline bool tl_lease_is_inherited(const tl_lease *lease) {
    return lease->process != tl_process_number(lease->runtime);
}

/* If it is false, everything that was read from the buffer before the call was the lease's own. */
bool tl_lease_is_lost(const tl_lease *lease);

/* Makes `x` permanently read-only. It must be the only handle on its storage. */
static inline void tl_freeze(tl_tensor *x) {
    x->read_only = true;
    x->storage->frozen = true;
}

#endif
