/* Sorting and top-k selection. */
#ifndef TENLANE_SORT_H
#define TENLANE_SORT_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `torch.sort` with `stable=True`, of any dtype, along `axis`. Equal elements keep their order in
 * both directions, `-0` equals `0`, and NaN counts as larger than all else.
 *
 * `values` gets the sorted elements and `indices` their i64 positions along `axis`, both in the
 * shape of `x`. Each works as a `result` parameter: see `tl_tensor`. Either may be NULL, and they
 * must not overlap.
 */
tl_status tl_sort(tl_context *ctx, const tl_tensor *x, int32_t axis, bool descending,
                  tl_tensor **values, tl_tensor **indices);

/**
 * `torch.topk`: the `k` largest elements along `axis` from the largest down, or the `k` smallest
 * from the smallest up. The results are the first `k` of `tl_sort`'s, so a tie goes to the lower
 * position, but the rest is never sorted. `k` is from 0 to the size of the axis.
 */
tl_status tl_top_k(tl_context *ctx, const tl_tensor *x, int64_t k, int32_t axis, bool largest,
                   tl_tensor **values, tl_tensor **indices);

#ifdef __cplusplus
}
#endif

#endif
