/* What the operators of this folder share. */
#include "runner/tensors/operands.h"

#include "tenlane/copy.h"
#include "tenlane/view.h"
#include "tensor/copy.h"

tl_status tl_read_axis_list(tl_context *ctx, tl_ints given, size_t rank, size_t default_count,
                            tl_axis_list *axes) {
    *axes = (tl_axis_list){.count = given.items != NULL ? given.count : default_count};
    for (size_t i = 0; i < axes->count; i++) {
        size_t axis = 0;
        TL_TRY(tl_axis_index(ctx, given.items != NULL ? given.items[i] : (int64_t)i, rank, &axis));
        TL_REQUIRE(ctx, !tl_has_axis(axes->set, axis), TL_ERR_SHAPE, "axis %zu is given twice",
                   axis);
        axes->items[i] = axis;
        axes->set |= tl_only_axis(axis);
    }
    return TL_OK;
}

tl_status tl_check_length(tl_context *ctx, const char *name, tl_ints list, size_t count) {
    TL_REQUIRE(ctx, list.count == count, TL_ERR_SHAPE, "%s has %zu elements, expected %zu", name,
               list.count, count);
    return TL_OK;
}

tl_status tl_in_scalar(tl_context *ctx, const tl_step *step, size_t index, const char *name,
                       tl_tensor *scalar) {
    *scalar = *tl_in(step, index);
    TL_TRY(tl_check_dtype(ctx, name, scalar->dtype, TL_ONLY(tl_in(step, 0)->dtype)));
    TL_REQUIRE(ctx, tl_count(scalar) == 1, TL_ERR_SHAPE, "%s has shape %s, expected a scalar", name,
               tl_shape_of(scalar).text);
    scalar->rank = 0;
    return TL_OK;
}

tl_status tl_temp_scalar(tl_context *ctx, tl_step *step, tl_dtype dtype, double value,
                         const tl_tensor **scalar) {
    tl_tensor *y = NULL;
    TL_TRY(tl_temp_new(ctx, step, dtype, NULL, 0, &y));
    tl_copy_run(ctx->isa, 1, &value, TL_F64, sizeof value, y->data, dtype,
                (int64_t)tl_element_size(dtype));
    *scalar = y;
    return TL_OK;
}

tl_status tl_temp_reshape(tl_context *ctx, tl_step *step, const tl_tensor **x, const int64_t *shape,
                          size_t rank) {
    tl_tensor **y = tl_temp(step);
    TL_TRY(tl_tensor_reshape(ctx, *x, shape, rank, y));
    *x = *y;
    return TL_OK;
}

tl_status tl_out_as(tl_context *ctx, tl_step *step, size_t index, const tl_tensor *view,
                    tl_dtype dtype) {
    if (!tl_wants_out(step, index)) {
        return TL_OK;
    }
    return view->dtype == dtype ? tl_out_view(ctx, step, index, view)
                                : tl_cast(ctx, view, dtype, tl_out(step, index));
}

static bool broadcasts_to(const tl_tensor *x, const tl_tensor *y) {
    bool fits = x->rank <= y->rank;
    for (size_t back = 1; fits && back <= x->rank; back++) {
        const int64_t size = x->shape[x->rank - back];
        fits = size == 1 || size == y->shape[y->rank - back];
    }
    return fits;
}

tl_tensor **tl_out_over_any(tl_step *step) {
    const size_t count = tl_in_count(step);
    for (size_t i = 0; i < count; i++) {
        /* Of Where's three inputs, the first has another dtype. */
        const tl_tensor *y = tl_in(step, i);
        bool fits = y->dtype == tl_in(step, count - 1)->dtype && tl_owns_in(step, i);
        for (size_t other = 0; fits && other < count; other++) {
            fits = other == i || broadcasts_to(tl_in(step, other), y);
        }
        if (fits) {
            return tl_out_over(step, 0, i);
        }
    }
    return tl_out(step, 0);
}
