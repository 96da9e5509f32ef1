/* Sets of axes, as bit masks. */
#ifndef TL_TENSOR_AXES_H
#define TL_TENSOR_AXES_H

#include "tensor/check.h"

/* One bit for each axis. */
typedef uint32_t tl_axes;

static inline tl_axes tl_only_axis(size_t axis) {
    return axis <= TL_MAX_RANK ? (tl_axes)1 << axis : 0;
}

/* The axes from `first` up to, and without, `end`. */
static inline tl_axes tl_axis_range(size_t first, size_t end) {
    return tl_only_axis(end) - tl_only_axis(first);
}

static inline bool tl_has_axis(tl_axes axes, size_t axis) {
    return (axes & tl_only_axis(axis)) != 0;
}

/* Checks a caller's list of axes, none of which may repeat. Rank 0 gives the empty set. */
tl_status tl_resolve_axes(tl_context *ctx, size_t rank, const int32_t *axes, size_t axis_count,
                          tl_axes *resolved);

/* A view of `x` with size 1 along `axes`. */
tl_tensor tl_collapsed(const tl_tensor *x, tl_axes axes);

/* The product of the sizes of `axes`. */
int64_t tl_count_along(const tl_tensor *x, tl_axes axes);

#endif
