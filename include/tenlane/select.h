/* Selecting by value: masks, distinct values, binary search, counting and repeating.
 *
 * The shape of most of these results depends on the elements of an input. A destination must have
 * that shape, so it is usual to pass a NULL `*result`. If another process writes the input during
 * the call, the result is unspecified, but the call stays in bounds. */
#ifndef TENLANE_SELECT_H
#define TENLANE_SELECT_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `Tensor.masked_fill`, of any dtype: `value` where the bool `mask` is true, and `x` elsewhere.
 * `value` has the dtype of `x`, and is usually a scalar. The three are broadcast together.
 *
 * Pass `x` as the result to fill in place. Only the masked elements are then written.
 */
tl_status tl_masked_fill(tl_context *ctx, const tl_tensor *x, const tl_tensor *mask,
                         const tl_tensor *value, tl_tensor **result);

/**
 * `torch.masked_select`, of any dtype: the elements of `x` where the bool `mask` is true, along one
 * axis and in row-major order. The two are broadcast together.
 */
tl_status tl_masked_select(tl_context *ctx, const tl_tensor *x, const tl_tensor *mask,
                           tl_tensor **result);

/**
 * `torch.nonzero`, of any dtype: the i64 coordinates of the elements that are not zero, in
 * row-major order, with shape `[count, rank]`. `-0` is zero, and NaN is not.
 */
tl_status tl_nonzero(tl_context *ctx, const tl_tensor *x, tl_tensor **result);

/**
 * `torch.unique`, of any dtype. `values` gets the distinct elements of `x` in ascending order,
 * `counts` how often each occurs, and `inverse`, in the shape of `x`, each element's position in
 * `values`. The last two are i64. Each works as a `result` parameter, and any two may be NULL.
 *
 * `-0` equals `0`, and the first of them stands for both. Each NaN is distinct, and they come last.
 */
tl_status tl_unique(tl_context *ctx, const tl_tensor *x, tl_tensor **values, tl_tensor **inverse,
                    tl_tensor **counts);

/**
 * `torch.unique` with `dim`: the same for the slices of `x` along `axis`, such as a matrix's rows
 * for axis 0. They are in lexicographic order, and one that has a NaN equals no other. `values` has
 * the rank of `x`, and `inverse` an element for each slice.
 */
tl_status tl_unique_along(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **values,
                          tl_tensor **inverse, tl_tensor **counts);

/**
 * `torch.searchsorted`, of any dtype: for each of `values`, the i64 position at which inserting it
 * keeps `sorted` in order. That is before any equal elements, or after them if `right`. A NaN goes
 * at the end.
 *
 * `sorted` ascends along its last axis, as from `tl_sort`, which is not checked. It has rank 1, or
 * else the shape of `values` on all other axes, and each row of `values` is then looked up in its
 * own row. A search reads only as many elements as a binary search needs.
 */
tl_status tl_searchsorted(tl_context *ctx, const tl_tensor *sorted, const tl_tensor *values,
                          bool right, tl_tensor **result);

/**
 * `F.one_hot`, in any `dtype`: integer `indices` of shape `[...]` give `[..., classes]`, with a 1
 * at each index and 0 elsewhere. A `classes` of -1 means one more than the largest index. An index
 * that is negative or past the end gives `TL_ERR_INDEX`.
 */
tl_status tl_one_hot(tl_context *ctx, const tl_tensor *indices, int64_t classes, tl_dtype dtype,
                     tl_tensor **result);

/**
 * `torch.bincount`: how often each number from 0 occurs in `x`, which has rank 1 and integers that
 * are not negative. The result is i64, and ends at the largest, or has `min_length` elements if
 * that is more.
 *
 * `weights` is NULL, or has the shape of `x` and any dtype. Each bin is then the sum of its weights
 * in their order: in f32 for f32 weights, and in f64 for all others.
 */
tl_status tl_bincount(tl_context *ctx, const tl_tensor *x, const tl_tensor *weights,
                      int64_t min_length, tl_tensor **result);

/**
 * `torch.repeat_interleave`, of any dtype: each position of `axis`, repeated in place. `repeats`
 * has rank 0 or 1 and integers that are not negative: one count for all positions, or one for each.
 * A scalar `x` counts as one element along one axis.
 */
tl_status tl_repeat_interleave(tl_context *ctx, const tl_tensor *x, const tl_tensor *repeats,
                               int32_t axis, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
