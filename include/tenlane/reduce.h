/* Reductions over any axes, and the cumulative sum. */
#ifndef TENLANE_REDUCE_H
#define TENLANE_REDUCE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A way to reduce many elements to one. The result has their dtype unless the code says not. */
typedef uint32_t tl_reduce_op;

/** `torch.sum`. Integers and bool give i64 and wrap on overflow. No elements give 0. */
#define TL_REDUCE_SUM 1
/** `torch.prod`. Integers and bool give i64 and wrap on overflow. No elements give 1. */
#define TL_REDUCE_PRODUCT 2
/** `torch.mean`, of floats only. No elements give NaN. */
#define TL_REDUCE_MEAN 3
/** `torch.amin`, of any dtype. NaN wins. An empty axis is an error. */
#define TL_REDUCE_MIN 4
/** `torch.amax`, of any dtype. NaN wins. An empty axis is an error. */
#define TL_REDUCE_MAX 5
/** `torch.argmin`: as `TL_REDUCE_ARGMAX`, for the first NaN or else the first smallest element. */
#define TL_REDUCE_ARGMIN 6
/**
 * `torch.argmax`, of any dtype: the i64 position of the first NaN, or else of the first largest
 * element. Over several axes, it counts through them in row-major order. An empty axis is an error.
 */
#define TL_REDUCE_ARGMAX 7
/** `torch.any`: whether any element is not zero. Gives bool, or u8 for u8. Empty gives false. */
#define TL_REDUCE_ANY 8
/** `torch.all`: whether no element is zero. Gives bool, or u8 for u8. Empty gives true. */
#define TL_REDUCE_ALL 9
/** `torch.linalg.vector_norm` of order 1, of floats only. No elements give 0. */
#define TL_REDUCE_L1_NORM 10
/** `torch.linalg.vector_norm` of order 2, of floats only. No elements give 0. */
#define TL_REDUCE_L2_NORM 11
/** `torch.logsumexp`, of floats only, with no overflow in `exp`. No elements give `-inf`. */
#define TL_REDUCE_LOG_SUM_EXP 12

/**
 * Reduces `x` over `axes`, which may come in any order and must not repeat. The result drops them,
 * or with `keep_axes` has size 1 there. No axes reduce nothing: each element is reduced alone.
 *
 * f16 and bf16 are accumulated in f32. Sums are taken in a tree that the shape alone fixes, so the
 * bits are the same for any strides and thread count. A sum, mean or L2 norm that is in range is
 * right even if a partial sum or a square is not.
 */
tl_status tl_reduce(tl_context *ctx, tl_reduce_op op, const tl_tensor *x, const int32_t *axes,
                    size_t axis_count, bool keep_axes, tl_tensor **result);

/** `tl_reduce` over every axis. The result has rank 0. */
tl_status tl_reduce_all(tl_context *ctx, tl_reduce_op op, const tl_tensor *x, tl_tensor **result);

/**
 * `torch.var`, of floats, over axes as in `tl_reduce`: the sum of the `n` squared distances from
 * the mean, divided by `max(0, n - correction)`. PyTorch's default correction is 1, and 0 gives the
 * population variance. It is computed in f64, and stays accurate when the mean is large.
 */
tl_status tl_variance(tl_context *ctx, const tl_tensor *x, const int32_t *axes, size_t axis_count,
                      bool keep_axes, double correction, tl_tensor **result);

/** `torch.std`: the square root of `tl_variance`. */
tl_status tl_standard_deviation(tl_context *ctx, const tl_tensor *x, const int32_t *axes,
                                size_t axis_count, bool keep_axes, double correction,
                                tl_tensor **result);

/**
 * `torch.cumsum`: the running sum along `axis`, in the shape of `x`. Floats are accumulated in f64
 * and keep their dtype. Integers and bool give i64 and wrap on overflow.
 */
tl_status tl_cumulative_sum(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
