/* Row-major positions from indices, and what index-put records for its backward rule. */
#ifndef TL_OPS_SCATTER_PUT_H
#define TL_OPS_SCATTER_PUT_H

#include "tensor/types.h"

/* The node's inputs are `x` and the values. It keeps each index's row-major position among the
 * first `indexed_axes` axes, in the shape to which the indices broadcast. */
typedef struct tl_putting {
    size_t indexed_axes;
    bool accumulates;
} tl_putting;

/* Sets the i64 `positions` to `positions * size + indices`. A negative index counts from the end,
 * and one that is out of range is an error. */
tl_status tl_merge_indices(tl_context *ctx, const tl_tensor *indices, int64_t size,
                           const tl_tensor *positions);

/* Sets `shape` to that of `x` with its first `axes` axes replaced by the `rank` sizes of `leading`,
 * and returns its rank. */
static inline size_t tl_replace_leading_axes(const tl_tensor *x, size_t axes,
                                             const int64_t *leading, size_t rank,
                                             int64_t shape[TL_MAX_RANK]) {
    for (size_t axis = 0; axis < rank + x->rank - axes; axis++) {
        shape[axis] = axis < rank ? leading[axis] : x->shape[axis - rank + axes];
    }
    return rank + x->rank - axes;
}

#endif
