/* Gather and scatter: reading and writing at positions given by an index tensor. */
#ifndef TENLANE_INDEX_H
#define TENLANE_INDEX_H

#include "reduce.h"
#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `torch.index_select`, of any dtype: the positions `indices` of `axis`, in their order. `indices`
 * has rank 0 or 1, and its count becomes the size of that axis.
 *
 * Indices may have any integer dtype. One that is negative or past the end gives `TL_ERR_INDEX`,
 * and nothing is written.
 */
tl_status tl_index_select(tl_context *ctx, const tl_tensor *x, int32_t axis,
                          const tl_tensor *indices, tl_tensor **result);

/**
 * `F.embedding`: rows of `table`, of shape `[V, D]` and any dtype. `indices` of shape `[...]` give
 * `[..., D]`, and are checked as in `tl_index_select`. No other row of the table is read.
 */
tl_status tl_embedding(tl_context *ctx, const tl_tensor *table, const tl_tensor *indices,
                       tl_tensor **result);

/**
 * `torch.gather`, of any dtype. Along axis 0, `result[i][j] = x[indices[i][j]][j]`, and so on.
 * `indices` has the rank of `x`, is no larger on the other axes, and gives the result its shape. It
 * is checked as in `tl_index_select`.
 */
tl_status tl_gather(tl_context *ctx, const tl_tensor *x, int32_t axis, const tl_tensor *indices,
                    tl_tensor **result);

/**
 * `torch.scatter_add`, of any dtype: a copy of `x` with, along axis 0,
 * `result[indices[i][j]][j] += source[i][j]`, and so on. Pass `x` as the result to add in place.
 * Only the elements that `indices` names are then written, and the cost is proportional to their
 * number.
 *
 * `indices` is as in `tl_gather`, and no larger than `source` on any axis. Elements with the same
 * destination are added in their order along `axis`, so the result is deterministic. f16 and bf16
 * are added in f32 and rounded once, and integers wrap.
 */
tl_status tl_scatter_add(tl_context *ctx, const tl_tensor *x, int32_t axis,
                         const tl_tensor *indices, const tl_tensor *source, tl_tensor **result);

/**
 * `torch.scatter`: as `tl_scatter_add`, but `result[indices[i][j]][j] = source[i][j]`. Of elements
 * with the same destination, the last along `axis` wins, and only it gets a gradient. A `source` of
 * rank 0 is written at every index.
 */
tl_status tl_scatter(tl_context *ctx, const tl_tensor *x, int32_t axis, const tl_tensor *indices,
                     const tl_tensor *source, tl_tensor **result);

/**
 * `torch.scatter_reduce`: as `tl_scatter_add`, with `TL_REDUCE_SUM`, `TL_REDUCE_PRODUCT`,
 * `TL_REDUCE_MEAN`, `TL_REDUCE_MIN` or `TL_REDUCE_MAX`. The element of `x` is the first term if
 * `include_self` is true, and otherwise no term. An element that no index names keeps its value.
 *
 * The result has the dtype of `x`. A mean of integers is rounded down, and bool has none. NaN
 * propagates.
 */
tl_status tl_scatter_reduce(tl_context *ctx, tl_reduce_op op, const tl_tensor *x, int32_t axis,
                            const tl_tensor *indices, const tl_tensor *source, bool include_self,
                            tl_tensor **result);

/**
 * `torch.index_copy`, of any dtype: a copy of `x` with, along axis 0, `result[indices[i]] =
 * source[i]`, and so on. `indices` is as in `tl_index_select`. `source` has the shape of `x`, but
 * with the count of indices along `axis`. Of slices with the same index, the last wins, and only it
 * gets a gradient.
 *
 * Pass `x` as the result to work in place. Only the slices that `indices` names are then touched,
 * and the cost is proportional to their number, so processes can update different rows of one
 * shared table with no lock.
 */
tl_status tl_index_copy(tl_context *ctx, const tl_tensor *x, int32_t axis, const tl_tensor *indices,
                        const tl_tensor *source, tl_tensor **result);

/**
 * `torch.index_add`: as `tl_index_copy`, but `result[indices[i]] += source[i]`. Slices with the
 * same index are added in their order, with the arithmetic of `tl_scatter_add`.
 */
tl_status tl_index_add(tl_context *ctx, const tl_tensor *x, int32_t axis, const tl_tensor *indices,
                       const tl_tensor *source, tl_tensor **result);

/**
 * `torch.index_put`, of any dtype: a copy of `x` with `result[indices[0], indices[1], ...] =
 * values`, or with `accumulate`, `+=`. It works in place as `tl_index_copy` does.
 *
 * The `count` index tensors, one or more, are for the leading axes of `x`, and are broadcast
 * together. A negative index counts from the end. A bool tensor is a mask, which has the sizes of
 * as many axes as its rank, and stands for the list of its true positions. `values` broadcasts to
 * the shape of the indices followed by the other axes of `x`. Values with the same destination are
 * taken in row-major order: the last wins, or they are added in that order.
 */
tl_status tl_index_put(tl_context *ctx, const tl_tensor *x, const tl_tensor *const *indices,
                       size_t count, const tl_tensor *values, bool accumulate, tl_tensor **result);

/**
 * Softmax within segments, as `torch_geometric.utils.softmax`: for attention over a graph's edges.
 * `segments` has one integer for each position along `axis` of the floats `x`, and the positions
 * that have the same one are normalised together, summed in their order. The integers may come in
 * any order, and their size has no cost. A negative one gives `TL_ERR_INDEX`.
 */
tl_status tl_segment_softmax(tl_context *ctx, const tl_tensor *x, int32_t axis,
                             const tl_tensor *segments, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
