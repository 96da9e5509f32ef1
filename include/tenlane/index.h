/* Gather and scatter: reading and accumulating at positions given by an index tensor. */
#ifndef TENLANE_INDEX_H
#define TENLANE_INDEX_H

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

#ifdef __cplusplus
}
#endif

#endif
