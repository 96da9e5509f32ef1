/* What gathering, scattering and nearest-neighbour resizing share. */
#ifndef TL_OPS_BASIC_INDEX_H
#define TL_OPS_BASIC_INDEX_H

#include "tensor/axes.h"

/* What indices choose among: places `stride` elements apart, up to number `last`. */
typedef struct tl_choices {
    int64_t stride;
    uint64_t last;
} tl_choices;

tl_choices tl_choices_along(const tl_tensor *x, size_t axis);

tl_tensor tl_at_least_1d(const tl_tensor *x);

/* Checks the two inputs, and resolves the axis. */
tl_status tl_check_indexing(tl_context *ctx, const tl_tensor *x, int32_t given_axis,
                            const tl_tensor *indices, size_t *axis);

/* Gives the part of `x` that `indices` covers, with all of the axes in `whole`. As in PyTorch, a
 * scalar counts as one element along one axis. */
tl_status tl_covered_part(tl_context *ctx, const char *name, const tl_tensor *x,
                          const tl_tensor *indices, tl_axes whole, tl_tensor *part);

/* `indices` with size 1 on the axes along which they merely repeat. */
tl_tensor tl_distinct_indices(const tl_tensor *indices);

/* Gives `indices` as i64, checked against `size`. Axes along which they merely repeat stay so. If
 * another process writes them from now on, the kernels still stay on the axis. */
tl_status tl_check_indices(tl_context *ctx, const tl_tensor *indices, int64_t size,
                           tl_tensor *checked);

/* Sets each element of `y` to the one of `x` that is at the same position off `axes`, and at the
 * chosen place from position 0 of `axes`. `x` has the rank of `y`. The indices are i64, and
 * broadcast to `y`. */
tl_status tl_gather_elements(tl_context *ctx, const tl_tensor *x, tl_axes axes,
                             const tl_tensor *indices, tl_choices choices, const tl_tensor *y);

#endif
