/* ScatterElements, ScatterND and TensorScatter. Each updates its data in place if it may. */
#include "ops/scatter/put.h"
#include "runner/tensors/operands.h"
#include "runner/tensors/positions.h"
#include "tenlane/copy.h"
#include "tenlane/index.h"

#define REDUCTION "reduction:s=none|add|mul|min|max"

/* Zero if updates replace the data. */
static tl_reduce_op reduction_of(const tl_step *step) {
    static const tl_reduce_op ops[] = {0, TL_REDUCE_SUM, TL_REDUCE_PRODUCT, TL_REDUCE_MIN,
                                       TL_REDUCE_MAX};
    return ops[tl_attr_choice(step, "reduction")];
}

static tl_status scatter_elements(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *indices = tl_in(step, 1), *updates = tl_in(step, 2);
    size_t axis = 0;
    tl_tensor positions;
    TL_TRY(tl_attr_axis(ctx, step, 0, &axis));
    TL_TRY(tl_check_shape(ctx, "updates", updates, indices->shape, indices->rank));
    TL_TRY(tl_positions_along(ctx, step, indices, x->shape[axis], &positions));
    const tl_reduce_op op = reduction_of(step);
    tl_tensor **y = tl_out_over(step, 0, 0);
    return op == 0 ? tl_scatter(ctx, x, (int32_t)axis, &positions, updates, y)
                   : tl_scatter_reduce(ctx, op, x, (int32_t)axis, &positions, updates, true, y);
}

/* Sets the output to the data or a copy of it, in this layout. */
static tl_status start_from_data(tl_context *ctx, tl_step *step, tl_layout layout, tl_tensor **y) {
    const tl_tensor *x = tl_in(step, 0);
    tl_tensor **out = tl_has_layout(x, layout) ? tl_out_over(step, 0, 0) : tl_out(step, 0);
    TL_TRY(*out == NULL ? tl_contiguous(ctx, x, out) : TL_OK);
    *y = *out;
    return TL_OK;
}

/* The data and the updates are seen as matrices, with a row for each tuple of indices. */
static tl_status scatter_nd(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *indices = tl_in(step, 1), *updates = tl_in(step, 2);
    tl_tensor positions, rows, *y = NULL;
    TL_TRY(tl_positions_of_tuples(ctx, step, indices, x, 0, &positions));
    const size_t depth = (size_t)indices->shape[positions.rank];
    int64_t shape[TL_MAX_RANK];
    TL_TRY(tl_check_shape_argument(ctx, shape, positions.rank + x->rank - depth));
    const size_t rank = tl_replace_leading_axes(x, depth, positions.shape, positions.rank, shape);
    TL_TRY(tl_check_shape(ctx, "updates", updates, shape, rank));
    const int64_t length = tl_shape_count(x->shape + depth, x->rank - depth);
    const int64_t count = tl_count(&positions);
    TL_TRY(tl_temp_reshape(ctx, step, &updates, (int64_t[]){count, length}, 2));
    TL_TRY(start_from_data(ctx, step, TL_LAYOUT_ROW_MAJOR, &y));
    tl_reshaped(y, (int64_t[]){tl_shape_count(x->shape, depth), length}, 2, &rows);
    y = &rows;
    const tl_reduce_op op = reduction_of(step);
    if (op == 0 || op == TL_REDUCE_SUM) {
        tl_reshaped(&positions, &count, 1, &positions);
        return (op == 0 ? tl_index_copy : tl_index_add)(ctx, y, 0, &positions, updates, &y);
    }
    tl_reshaped(&positions, (int64_t[]){count, 1}, 2, &positions);
    positions = tl_broadcast_to(&positions, updates->shape, 2);
    return tl_scatter_reduce(ctx, op, y, 0, &positions, updates, true, &y);
}

static tl_status copy_span(tl_context *ctx, const tl_tensor *from, int64_t start, int64_t count,
                           size_t axis, const tl_tensor *to, int64_t offset) {
    const tl_tensor source = tl_sliced(from, axis, start, count, 1);
    tl_tensor target = tl_sliced(to, axis, offset, count, 1);
    return count > 0 ? tl_copy(ctx, &source, &target) : TL_OK;
}

static tl_status tensor_scatter(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *update = tl_in(step, 1);
    size_t axis = 0;
    tl_ints starts;
    TL_TRY(tl_attr_axis(ctx, step, -2, &axis));
    TL_REQUIRE(ctx, axis != 0, TL_ERR_SHAPE, "axis 0 is the batch");
    TL_TRY(tl_check_dtype(ctx, "update", update->dtype, TL_ONLY(x->dtype)));
    TL_TRY(tl_check_rank(ctx, "update", update, x->rank, x->rank));
    const int64_t size = x->shape[axis], length = tl_min_int(update->shape[axis], size);
    tl_tensor expected = tl_sliced(x, axis, 0, length, 1), *y = NULL;
    TL_TRY(tl_check_shape(ctx, "update", update, expected.shape, expected.rank));
    TL_TRY(tl_in_ints(ctx, step, 2, &starts));
    TL_TRY(tl_has_in(step, 2) ? tl_check_length(ctx, "write_indices", starts, (size_t)x->shape[0])
                              : TL_OK);
    TL_TRY(start_from_data(ctx, step, TL_LAYOUT_ANY, &y));
    if (starts.count == 0 || length == 0) {
        return copy_span(ctx, update, 0, length, axis, y, 0);
    }
    const bool is_circular = tl_attr_choice(step, "mode") != 0;
    for (size_t i = 0; i < starts.count; i++) {
        const int64_t given = starts.items[i], start = (given % size + size) % size;
        TL_REQUIRE(ctx, is_circular || (given >= 0 && given <= size - length), TL_ERR_INDEX,
                   "%" PRId64 " positions from %" PRId64 " do not fit a cache of %" PRId64, length,
                   given, size);
        const tl_tensor from = tl_selected(update, 0, (int64_t)i),
                        to = tl_selected(y, 0, (int64_t)i);
        const int64_t fitting = tl_min_int(length, size - start);
        TL_TRY(copy_span(ctx, &from, 0, fitting, axis - 1, &to, start));
        TL_TRY(copy_span(ctx, &from, fitting, length - fitting, axis - 1, &to, 0));
    }
    return TL_OK;
}

const tl_operator tl_scatter_operators[] = {
    TL_OPERATOR("Scatter", scatter_elements, 3, 3, .attributes = "axis:i"),
    TL_OPERATOR("ScatterElements", scatter_elements, 3, 3, .attributes = "axis:i " REDUCTION),
    TL_OPERATOR("ScatterND", scatter_nd, 3, 3, .attributes = REDUCTION),
    TL_OPERATOR("TensorScatter", tensor_scatter, 2, 3,
                .attributes = "axis:i mode:s=linear|circular"),
    {0},
};
