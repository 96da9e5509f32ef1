/* Views: new handles on the same storage. A view of a read-only tensor is read-only. */
#ifndef TENLANE_VIEW_H
#define TENLANE_VIEW_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A second handle on the same elements. */
tl_status tl_tensor_alias(tl_context *ctx, const tl_tensor *x, tl_tensor **out);

/** A read-only handle on the same elements. */
tl_status tl_tensor_read_only(tl_context *ctx, const tl_tensor *x, tl_tensor **out);

/** `Tensor.detach`: a handle on the same elements that no tape tracks. */
tl_status tl_tensor_detach(tl_context *ctx, const tl_tensor *x, tl_tensor **out);

/**
 * `Tensor.view`: the same elements in another shape, of which one size may be -1. Never copies: it
 * fails with `TL_ERR_SHAPE` where the strides do not allow the shape.
 */
tl_status tl_tensor_view(tl_context *ctx, const tl_tensor *x, const int64_t *shape, size_t rank,
                         tl_tensor **out);

/**
 * `Tensor.reshape`: as `tl_tensor_view`, but gives a contiguous copy where the strides allow no
 * view.
 */
tl_status tl_tensor_reshape(tl_context *ctx, const tl_tensor *x, const int64_t *shape, size_t rank,
                            tl_tensor **out);

/** Swaps two axes. Here and everywhere, a negative axis counts from the end. */
tl_status tl_tensor_transpose(tl_context *ctx, const tl_tensor *x, int32_t axis_a, int32_t axis_b,
                              tl_tensor **out);

/** Reorders the axes: axis `i` of the view is axis `axes[i]` of `x`. */
tl_status tl_tensor_permute(tl_context *ctx, const tl_tensor *x, const int32_t *axes,
                            size_t axis_count, tl_tensor **out);

/**
 * Python's `start:stop:step` along `axis`: negative bounds count from the end, and bounds past
 * either end are clamped. `step` must be positive.
 */
tl_status tl_tensor_slice(tl_context *ctx, const tl_tensor *x, int32_t axis, int64_t start,
                          int64_t stop, int64_t step, tl_tensor **out);

/** Takes position `index` of `axis` and drops the axis. A negative index counts from the end. */
tl_status tl_tensor_select(tl_context *ctx, const tl_tensor *x, int32_t axis, int64_t index,
                           tl_tensor **out);

/** Drops `axis` if its size is 1, and otherwise changes nothing. */
tl_status tl_tensor_squeeze(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **out);

/** Inserts an axis of size 1, which becomes axis `axis` of the view. */
tl_status tl_tensor_unsqueeze(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **out);

/**
 * `Tensor.expand`: repeats `x` along new leading axes and along axes of size 1. A size of -1 keeps
 * that of `x`. The view is read-only.
 */
tl_status tl_tensor_broadcast(tl_context *ctx, const tl_tensor *x, const int64_t *shape,
                              size_t rank, tl_tensor **out);

#ifdef __cplusplus
}
#endif

#endif
