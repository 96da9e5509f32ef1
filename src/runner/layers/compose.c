/* Shorthand for operators that are a series of public calls. */
#include "runner/layers/compose.h"

const tl_tensor *tl_set_real(tl_real *real, tl_dtype dtype, double value) {
    real->wide = value;
    real->narrow = (float)value;
    real->tensor = dtype == TL_F64 ? tl_over(&real->wide, TL_F64, NULL, 0)
                                   : tl_over(&real->narrow, TL_F32, NULL, 0);
    return &real->tensor;
}

tl_status tl_check_floats(tl_context *ctx, const char *name, const tl_tensor *x, size_t least,
                          size_t most) {
    TL_TRY(tl_check_dtype(ctx, name, x->dtype, TL_FLOATS));
    return tl_check_rank(ctx, name, x, least, most);
}

tl_status tl_in_as(tl_context *ctx, tl_step *step, size_t index, tl_dtype dtype, tl_layout layout,
                   tl_tensor *view) {
    const tl_tensor *x = tl_in(step, index);
    TL_TRY(tl_temp_as(ctx, step, &x, dtype, layout));
    *view = *x;
    return TL_OK;
}

tl_status tl_temp_view(tl_context *ctx, tl_step *step, tl_dtype dtype, const int64_t *shape,
                       size_t rank, tl_layout layout, tl_tensor *view) {
    tl_tensor *made;
    TL_TRY(tl_temp_new(ctx, step, dtype, shape, rank, &made));
    *view = *made;
    tl_set_layout(view, layout);
    return TL_OK;
}

tl_status tl_round_into_range(tl_context *ctx, tl_dtype dtype, tl_tensor *y) {
    const bool is_signed = dtype != TL_U8;
    const double limit = (double)((uint64_t)1 << (8 * tl_element_size(dtype) - is_signed));
    TL_TRY(tl_unary(ctx, TL_UNARY_ROUND, y, &y));
    return tl_clamp(ctx, y, TL_REAL(*y, is_signed ? -limit : 0), TL_REAL(*y, limit - 1), &y);
}

tl_status tl_reduce_over(tl_context *ctx, tl_reduce_op op, const tl_tensor *x, tl_axes axes,
                         tl_tensor **result) {
    int32_t list[TL_MAX_RANK];
    size_t count = 0;
    for (size_t axis = 0; axis < x->rank; axis++) {
        if (tl_has_axis(axes, axis)) {
            list[count++] = (int32_t)axis;
        }
    }
    return tl_reduce(ctx, op, x, list, count, true, result);
}
