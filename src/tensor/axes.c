/* Sets of axes, as bit masks. */
#include "tensor/axes.h"

tl_status tl_resolve_axes(tl_context *ctx, size_t rank, const int32_t *axes, size_t axis_count,
                          tl_axes *resolved) {
    TL_REQUIRE(ctx, axes != NULL || axis_count == 0, TL_ERR_ARGUMENT, "axes is NULL");
    tl_axes seen = 0;
    for (size_t i = 0; i < axis_count; i++) {
        size_t axis;
        TL_TRY(tl_resolve_axis(ctx, rank, axes[i], &axis));
        TL_REQUIRE(ctx, !tl_has_axis(seen, axis), TL_ERR_SHAPE, "axis %zu is given twice", axis);
        seen |= tl_only_axis(axis);
    }
    *resolved = seen & tl_axis_range(0, rank);
    return TL_OK;
}

tl_tensor tl_collapsed(const tl_tensor *x, tl_axes axes) {
    tl_tensor view = *x;
    for (size_t axis = 0; axis < x->rank; axis++) {
        if (tl_has_axis(axes, axis)) {
            view.shape[axis] = 1;
        }
    }
    return view;
}

int64_t tl_count_along(const tl_tensor *x, tl_axes axes) {
    tl_tensor row = tl_collapsed(x, ~axes);
    return tl_count(&row);
}
