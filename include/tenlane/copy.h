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
 * `Tensor.copy_`: copies `src` to `dst`, broadcasting to its shape and casting to its dtype.
 *
 * Floats round to nearest, ties to even, and convert to f16 and bf16 by way of f32. A float
 * converts to i32 or i64 by truncating and saturating, with NaN as 0, and to a narrower integer by
 * way of i64. Integers wrap. Any nonzero value converts to true.
 */
tl_status tl_copy(tl_context *ctx, const tl_tensor *src, tl_tensor *dst);

/** A copy of `x` in `dtype`, by the rules of `tl_copy`. A new result keeps the layout of `x`. */
tl_status tl_cast(tl_context *ctx, const tl_tensor *x, tl_dtype dtype, tl_tensor **result);

/** A contiguous (row-major) copy of `x`. Unlike `Tensor.contiguous`, it always copies. */
tl_status tl_contiguous(tl_context *ctx, const tl_tensor *x, tl_tensor **out);

/**
 * A channels-last (NHWC) copy of `x`, whose shape is `[N, C, ...]`. Only the strides change, as
 * with `torch.channels_last`. Convolution and pooling are fastest on this layout.
 */
tl_status tl_channels_last(tl_context *ctx, const tl_tensor *x, tl_tensor **out);

#ifdef __cplusplus
}
#endif

#endif
