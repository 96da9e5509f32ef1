/* Filling, copying and casting. */
#ifndef TENLANE_COPY_H
#define TENLANE_COPY_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Sets every element to `value`. An integer dtype drops the fraction, and a floating one rounds. A
 * finite value that is then out of the dtype's range is an error.
 */
tl_status tl_fill(tl_context *ctx, double value, tl_tensor *dst);

/** Sets every element to `value`. A value out of the dtype's range is an error. */
tl_status tl_fill_int(tl_context *ctx, int64_t value, tl_tensor *dst);

/**
 * Copies `src` to `dst`, broadcasting to its shape and casting to its dtype.
 *
 * Floats round to the nearest, ties to even, and reach f16 and bf16 through f32. A float becomes an
 * i32 or i64 by dropping its fraction and saturating, with NaN as 0, and reaches a narrower integer
 * through i64. Integers wrap. All but zero is true.
 */
tl_status tl_copy(tl_context *ctx, const tl_tensor *src, tl_tensor *dst);

/** A copy of `x` in `dtype`, by the rules of `tl_copy`. A new result keeps the layout of `x`. */
tl_status tl_cast(tl_context *ctx, const tl_tensor *x, tl_dtype dtype, tl_tensor **result);

/** A row-major copy of `x`. */
tl_status tl_contiguous(tl_context *ctx, const tl_tensor *x, tl_tensor **out);

/**
 * A copy of `x`, of shape `[N, C, ...]`, whose channels are next to each other in memory. The shape
 * stays. Convolution and pooling are fastest on this layout.
 */
tl_status tl_channels_last(tl_context *ctx, const tl_tensor *x, tl_tensor **out);

#ifdef __cplusplus
}
#endif

#endif
