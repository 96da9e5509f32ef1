/* Reductions over any axes, and the cumulative sum. */
#ifndef TENLANE_REDUCE_H
#define TENLANE_REDUCE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A reduction. The result has the input's dtype unless the comment on the code says otherwise. */
typedef uint32_t tl_reduce_op;

/** `torch.sum`. Integers and bool give i64 and wrap on overflow. Empty input gives 0. */
#define TL_REDUCE_SUM 1
/** `torch.prod`. Integers and bool give i64 and wrap on overflow. Empty input gives 1. */
#define TL_REDUCE_PRODUCT 2
/** `torch.mean`, of floats only. Empty input gives NaN. */
#define TL_REDUCE_MEAN 3
/** `torch.amin`, of any dtype. NaN propagates. An empty axis is an error. */
#define TL_REDUCE_MIN 4
/** `torch.amax`, of any dtype. NaN propagates. An empty axis is an error. */
#define TL_REDUCE_MAX 5
/** `torch.argmin`: as `TL_REDUCE_ARGMAX`, for the first NaN or else the first smallest element. */
#define TL_REDUCE_ARGMIN 6
/**
 * `torch.argmax`, of any dtype: the i64 position of the first NaN, or else of the first largest
 * element. Over several axes, the position is the row-major index within them. An empty axis is an
 * error.
 */
#define TL_REDUCE_ARGMAX 7
/** `torch.any`: whether any element is not zero. Gives bool, or u8 for u8. Empty gives false. */
#define TL_REDUCE_ANY 8
/** `torch.all`: whether no element is zero. Gives bool, or u8 for u8. Empty gives true. */
#define TL_REDUCE_ALL 9
/** `torch.linalg.vector_norm` of order 1, of floats only. Empty input gives 0. */
#define TL_REDUCE_L1_NORM 10
/** `torch.linalg.vector_norm` of order 2, of floats only. Empty input gives 0. */
#define TL_REDUCE_L2_NORM 11
/** `torch.logsumexp`, of floats only, with no overflow in `exp`. Empty input gives `-inf`. */
#define TL_REDUCE_LOG_SUM_EXP 12

/**
 * Reduces `x` over `axes`, which may come in any order and must not repeat. The result drops them,
 * or with `keep_axes` (PyTorch's `keepdim`) has size 1 there. An empty list of axes does not mean
 * all axes: each element is then reduced by itself.
 *
 * f16 and bf16 are accumulated in f32. The summation tree depends only on the shape, so the bits
 * are the same for any strides and thread count. A sum, mean or L2 norm that the dtype can
 * represent is correct even if a partial sum or a square overflows or underflows.
 */
tl_status tl_reduce(tl_context *ctx, tl_reduce_op op, const tl_tensor *x, const int32_t *axes,
                    size_t axis_count, bool keep_axes, tl_tensor **result);

/** `tl_reduce` over every axis. The result has rank 0. */
tl_status tl_reduce_all(tl_context *ctx, tl_reduce_op op, const tl_tensor *x, tl_tensor **result);

/**
 * `torch.var`, of floats, over axes as in `tl_reduce`: the sum of the `n` squared deviations from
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
