/* Joining, splitting, flipping, padding and masking. All of it works on every dtype. */
#ifndef TENLANE_MOVE_H
#define TENLANE_MOVE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `torch.cat`: joins `count` tensors, at least one, along `axis`. They share a dtype, a rank of 1
 * or more and the size of every other axis. A new result is channels-last (NHWC) if they all are.
 */
tl_status tl_concatenate(tl_context *ctx, const tl_tensor *const *tensors, size_t count,
                         int32_t axis, tl_tensor **result);

/** `torch.stack`: joins `count` tensors of one dtype and shape along a new axis `axis`. */
tl_status tl_stack(tl_context *ctx, const tl_tensor *const *tensors, size_t count, int32_t axis,
                   tl_tensor **result);

/**
 * `torch.split`: cuts `x` along `axis` into `count` views, with no copy. `sizes` holds their sizes,
 * which add up to that of the axis. NULL asks for equal parts, and `count` must then divide it.
 * `out` has room for `count` handles, and all are NULL on failure.
 */
tl_status tl_split(tl_context *ctx, const tl_tensor *x, const int64_t *sizes, size_t count,
                   int32_t axis, tl_tensor **out);

/** `torch.flip`: a copy of `x` with `axes` reversed. A new result keeps the layout of `x`. */
tl_status tl_flip(tl_context *ctx, const tl_tensor *x, const int32_t *axes, size_t axis_count,
                  tl_tensor **result);

/** How padding is filled. */
typedef uint32_t tl_pad_mode;

/** With a constant value. */
#define TL_PAD_CONSTANT 1
/**
 * By reflection about the edge element: `[1, 2, 3]` continues `2, 1`. The padding must be shorter
 * than the axis.
 */
#define TL_PAD_REFLECT 2
/** By repeating the edge element: `[1, 2, 3]` continues `3, 3`. The axis must not be empty. */
#define TL_PAD_REPLICATE 3

/**
 * `F.pad`. `padding` holds pairs of amounts, before and after, from the last axis backwards: for an
 * image, `[left, right, top, bottom]`. A negative amount crops. Every mode works on every axis.
 *
 * `value` is for `TL_PAD_CONSTANT`, by the rules of `tl_fill`, and must be 0 in the other modes. A
 * new result keeps the layout of `x`.
 */
tl_status tl_pad(tl_context *ctx, tl_pad_mode mode, const tl_tensor *x, const int64_t *padding,
                 size_t padding_count, double value, tl_tensor **result);

/**
 * `torch.tril`: a copy of `x`, of shape `[..., M, N]`, with zeros wherever
 * `column - row > diagonal`. On a tensor of ones, diagonal 0 gives the causal mask.
 */
tl_status tl_lower_triangle(tl_context *ctx, const tl_tensor *x, int64_t diagonal,
                            tl_tensor **result);

/** `torch.triu`: as `tl_lower_triangle`, with zeros wherever `column - row < diagonal`. */
tl_status tl_upper_triangle(tl_context *ctx, const tl_tensor *x, int64_t diagonal,
                            tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
