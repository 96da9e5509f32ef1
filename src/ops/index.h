/* The gather that indexing and nearest-neighbour resizing share. */
#ifndef TL_OPS_INDEX_H
#define TL_OPS_INDEX_H

#include "tensor/axes.h"

/* What indices choose among: places `stride` elements apart, up to number `last`. */
typedef struct tl_choices {
    int64_t stride;
    uint64_t last;
} tl_choices;

/* Sets each element of `y` to the one of `x` that is at the same position off `axes`, and at the
 * chosen place from position 0 of `axes`. `x` has the rank of `y`. The indices are i64, and
 * broadcast to `y`. */
tl_status tl_gather_elements(tl_context *ctx, const tl_tensor *x, tl_axes axes,
                             const tl_tensor *indices, tl_choices choices, const tl_tensor *y);

#endif
