/* Gather, GatherElements and GatherND. */
#include "ops/basic/index.h"
#include "runner/tensors/operands.h"
#include "runner/tensors/positions.h"
#include "tenlane/index.h"

/* Replaces `axis` of `x` by the axes of `positions`, whose first `batch` are those of `x` instead.
 */
static tl_status take_slices(tl_context *ctx, tl_step *step, const tl_tensor *x, size_t axis,
                             tl_tensor positions, size_t batch) {
    TL_TRY(tl_check_any_input(ctx, "data", x));
    const size_t added = positions.rank - batch, rank = x->rank - 1 + added;
    TL_TRY(tl_check_shape_argument(ctx, x->shape, rank));
    tl_tensor from = tl_collapsed(x, tl_only_axis(axis)), *y = NULL;
    from = tl_selected(&from, axis, 0);
    for (size_t i = 0; i < added; i++) {
        from = tl_unsqueezed(&from, axis + i);
        from.shape[axis + i] = positions.shape[batch + i];
    }
    const tl_layout layout = added == 1 && rank >= 4 ? tl_image_layout(x) : TL_LAYOUT_ROW_MAJOR;
    TL_TRY(tl_result(ctx, tl_out(step, 0),
                     &(tl_result_spec){x->dtype, from.shape, rank, .new_layout = layout}, &y));
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    for (size_t later = axis + 1; later < x->rank; later++) {
        positions = tl_unsqueezed(&positions, positions.rank);
    }
    const tl_tensor to = tl_at_least_1d(y);
    from = tl_at_least_1d(&from);
    return tl_gather_elements(ctx, &from, tl_axis_range(axis, axis + added), &positions,
                              tl_choices_along(x, axis), &to);
}

/* One index gives a view. */
static tl_status take_one(tl_context *ctx, tl_step *step, size_t axis) {
    const tl_tensor *x = tl_in(step, 0);
    int64_t index = 0;
    TL_TRY(tl_in_int(ctx, step, 1, &index));
    const int64_t size = x->shape[axis];
    TL_REQUIRE(ctx, index >= -size && index < size, TL_ERR_INDEX,
               "index %" PRId64 " is out of range for an axis of size %" PRId64, index, size);
    index += index < 0 ? size : 0;
    const tl_tensor view =
        tl_in(step, 1)->rank == 0 ? tl_selected(x, axis, index) : tl_sliced(x, axis, index, 1, 1);
    return tl_out_view(ctx, step, 0, &view);
}

static tl_status gather(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *indices = tl_in(step, 1);
    size_t axis = 0;
    TL_TRY(tl_attr_axis(ctx, step, 0, &axis));
    if (indices->rank <= 1 && tl_count(indices) == 1) {
        return take_one(ctx, step, axis);
    }
    tl_tensor positions;
    TL_TRY(tl_positions_along(ctx, step, indices, x->shape[axis], &positions));
    return TL_CALL(ctx, "gather", take_slices(ctx, step, x, axis, positions, 0));
}

static tl_status gather_elements(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *indices = tl_in(step, 1);
    size_t axis = 0;
    TL_TRY(tl_attr_axis(ctx, step, 0, &axis));
    /* Negative indices are rare, and are worth a pass of their own only once one has been seen. */
    const tl_status status = tl_gather(ctx, x, (int32_t)axis, indices, tl_out(step, 0));
    if (status != TL_ERR_INDEX) {
        return status;
    }
    tl_tensor positions;
    TL_TRY(tl_positions_along(ctx, step, indices, x->shape[axis], &positions));
    return tl_gather(ctx, x, (int32_t)axis, &positions, tl_out(step, 0));
}

static tl_status gather_nd(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *indices = tl_in(step, 1);
    const int64_t given = tl_attr_int(step, "batch_dims", 0);
    TL_REQUIRE(ctx, given >= 0 && given < (int64_t)x->rank, TL_ERR_SHAPE,
               "batch_dims is %" PRId64 " for data %s", given, tl_shape_of(x).text);
    const size_t batch = (size_t)given;
    tl_tensor positions;
    TL_TRY(tl_positions_of_tuples(ctx, step, indices, x, batch, &positions));
    const size_t depth = (size_t)indices->shape[positions.rank];
    TL_REQUIRE(ctx, depth > 0 && memcmp(x->shape, indices->shape, batch * sizeof *x->shape) == 0,
               TL_ERR_SHAPE, "indices %s does not fit data %s", tl_shape_of(indices).text,
               tl_shape_of(x).text);
    tl_tensor merged = *x;
    merged.rank -= depth - 1;
    merged.shape[batch] = tl_shape_count(x->shape + batch, depth);
    for (size_t axis = batch + 1; axis < merged.rank; axis++) {
        merged.shape[axis] = x->shape[axis + depth - 1];
    }
    TL_TRY(tl_temp_reshape(ctx, step, &x, merged.shape, merged.rank));
    return TL_CALL(ctx, "gather", take_slices(ctx, step, x, batch, positions, batch));
}

const tl_operator tl_gather_operators[] = {
    TL_OPERATOR("Gather", gather, 2, 2, .attributes = "axis:i"),
    TL_OPERATOR("GatherElements", gather_elements, 2, 2, .attributes = "axis:i"),
    TL_OPERATOR("GatherND", gather_nd, 2, 2, .attributes = "batch_dims:i"),
    {0},
};
