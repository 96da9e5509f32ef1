/* The gather that indexing and nearest-neighbour resizing share. */
#ifndef TL_OPS_INDEX_H
#define TL_OPS_INDEX_H

#include "tensor/axes.h"

/* Sets each element of `y` to the one of `x` that is at the same position off `axes`, and
 * `index * index_stride` elements on from position 0 of `axes`. `x` has the rank of `y`. The
 * indices are valid, private, i64 and broadcast to `y`. */
tl_status tl_gather_elements(tl_context *ctx, const tl_tensor *x, tl_axes axes,
                             const tl_tensor *indices, int64_t index_stride, const tl_tensor *y);

#endif
