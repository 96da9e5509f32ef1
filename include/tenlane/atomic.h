/* Atomic operations on the elements of any tensor, shared or not. */
#ifndef TENLANE_ATOMIC_H
#define TENLANE_ATOMIC_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Adds `delta` to an element of an i32 or i64 tensor, wrapping on overflow.
 *
 * In every atomic operation, `index` is the element's logical, row-major position from 0, and
 * `previous`, which may be NULL, receives what the element held before. The memory order is
 * sequentially consistent, across processes too. An operand that an i32 cannot hold is an error.
 */
tl_status tl_atomic_fetch_add_int(tl_context *ctx, tl_tensor *tensor, int64_t index, int64_t delta,
                                  int64_t *previous);

/** Reads an element of an i32 or i64 tensor, which may be read-only. */
tl_status tl_atomic_load_int(tl_context *ctx, const tl_tensor *tensor, int64_t index,
                             int64_t *value);

/** Writes an element of an i32 or i64 tensor. */
tl_status tl_atomic_store_int(tl_context *ctx, tl_tensor *tensor, int64_t index, int64_t value);

/** Swaps `value` into an element of an i32 or i64 tensor. */
tl_status tl_atomic_exchange_int(tl_context *ctx, tl_tensor *tensor, int64_t index, int64_t value,
                                 int64_t *previous);

/**
 * Compare-and-swap (CAS): replaces an element of an i32 or i64 tensor by `desired` if it equals
 * `expected`. `exchanged`, which may be NULL, receives whether it did. It never fails spuriously.
 */
tl_status tl_atomic_compare_exchange_int(tl_context *ctx, tl_tensor *tensor, int64_t index,
                                         int64_t expected, int64_t desired, int64_t *previous,
                                         bool *exchanged);

/** Sets an element of an i32 or i64 tensor to the minimum of itself and `value`. */
tl_status tl_atomic_fetch_min_int(tl_context *ctx, tl_tensor *tensor, int64_t index, int64_t value,
                                  int64_t *previous);

/** Sets an element of an i32 or i64 tensor to the maximum of itself and `value`. */
tl_status tl_atomic_fetch_max_int(tl_context *ctx, tl_tensor *tensor, int64_t index, int64_t value,
                                  int64_t *previous);

/**
 * Sleeps until an element of an i32 or i64 tensor differs from `expected`, as a futex wait does,
 * and returns the element in `value`, which may be NULL. The change is seen at once if the writer
 * calls `tl_atomic_wake`, and otherwise after a tenth of a second at most. Fails with
 * `TL_ERR_TIMEOUT`.
 */
tl_status tl_atomic_wait_int(tl_context *ctx, const tl_tensor *tensor, int64_t index,
                             int64_t expected, int64_t timeout_ns, int64_t *value);

/** Adds `delta` to an element of an f32 or f64 tensor. Operands are first rounded to its dtype. */
tl_status tl_atomic_fetch_add(tl_context *ctx, tl_tensor *tensor, int64_t index, double delta,
                              double *previous);

/** Reads an element of an f32 or f64 tensor, which may be read-only. */
tl_status tl_atomic_load(tl_context *ctx, const tl_tensor *tensor, int64_t index, double *value);

/** Writes an element of an f32 or f64 tensor. */
tl_status tl_atomic_store(tl_context *ctx, tl_tensor *tensor, int64_t index, double value);

/** Swaps `value` into an element of an f32 or f64 tensor. */
tl_status tl_atomic_exchange(tl_context *ctx, tl_tensor *tensor, int64_t index, double value,
                             double *previous);

/**
 * As `tl_atomic_compare_exchange_int`, for f32 and f64. +0 and -0 compare unequal, and any two NaNs
 * compare equal, so a loop that retries with `previous` always ends.
 */
tl_status tl_atomic_compare_exchange(tl_context *ctx, tl_tensor *tensor, int64_t index,
                                     double expected, double desired, double *previous,
                                     bool *exchanged);

/** As `tl_atomic_fetch_min_int`, for f32 and f64. NaN propagates. */
tl_status tl_atomic_fetch_min(tl_context *ctx, tl_tensor *tensor, int64_t index, double value,
                              double *previous);

/** As `tl_atomic_fetch_max_int`, for f32 and f64. NaN propagates. */
tl_status tl_atomic_fetch_max(tl_context *ctx, tl_tensor *tensor, int64_t index, double value,
                              double *previous);

/** As `tl_atomic_wait_int`, for f32 and f64. It compares as `tl_atomic_compare_exchange` does. */
tl_status tl_atomic_wait(tl_context *ctx, const tl_tensor *tensor, int64_t index, double expected,
                         int64_t timeout_ns, double *value);

/** Wakes every waiter on an element of an i32, i64, f32 or f64 tensor, in every process. */
tl_status tl_atomic_wake(tl_context *ctx, const tl_tensor *tensor, int64_t index);

/**
 * Adds `src`, broadcast, to `dst`. They share a dtype: i32, i64, f32 or f64. Each element is added
 * atomically, so concurrent callers lose no update. The operation as a whole is not atomic.
 */
tl_status tl_atomic_accumulate(tl_context *ctx, const tl_tensor *src, tl_tensor *dst);

#ifdef __cplusplus
}
#endif

#endif
