/* Flip, pad and the triangular masks. */
#include "tenlane/move.h"

#include "kernels/movement/move.h"
#include "ops/basic/attributes.h"
#include "tape/record.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/rows.h"
#include "tensor/view.h"

static tl_status flip(tl_context *ctx, const tl_tensor *x, const int32_t *given_axes,
                      size_t axis_count, tl_axes *axes, tl_tensor **result) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_resolve_axes(ctx, x->rank, given_axes, axis_count, axes));
    tl_tensor reversed = *x, *y;
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){x->dtype, x->shape, x->rank, .like = x}, &y));
    for (size_t axis = 0; axis < x->rank; axis++) {
        if (tl_has_axis(*axes, axis) && x->shape[axis] > 1) {
            reversed = tl_sliced(&reversed, axis, x->shape[axis] - 1, x->shape[axis], -1);
        }
    }
    tl_copy_elements(ctx, &reversed, y);
    return TL_OK;
}

tl_status tl_flip(tl_context *ctx, const tl_tensor *x, const int32_t *axes, size_t axis_count,
                  tl_tensor **result) {
    tl_axes flipped;
    return TL_RECORDED(ctx, "flip", flip(ctx, x, axes, axis_count, &flipped, result), TL_RULE_FLIP,
                       TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(flipped));
}

/* Each part of `y` along `axis` is either filled with the constant, or is a strided view of `x`
 * that is then padded along the next axis. */
static void pad_from(tl_context *ctx, const tl_padding *plan, size_t axis, const tl_tensor *x,
                     const tl_tensor *y) {
    if (axis == x->rank) {
        tl_copy_elements(ctx, x, y);
        return;
    }
    for (size_t i = 0; i < TL_PAD_PARTS; i++) {
        const tl_pad_part part = tl_part_of_padding(plan, axis, i, x->shape[axis], y->shape[axis]);
        const tl_slicing source = part.source;
        if (source.count == 0) {
            continue;
        }
        tl_tensor to = tl_sliced(y, axis, part.offset, source.count, 1);
        if (i != TL_PAD_INSIDE && plan->mode == TL_PAD_CONSTANT) {
            tl_fill_elements(ctx, plan->value, &to);
            continue;
        }
        tl_tensor from = tl_sliced(x, axis, source.start, source.count, source.step);
        pad_from(ctx, plan, axis + 1, &from, &to);
    }
}

/* Changes `*size` to the padded one. */
static tl_status pad_size(tl_context *ctx, tl_pad_mode mode, size_t axis, int64_t before,
                          int64_t after, int64_t *size) {
    int64_t most = tl_max_int(before, after), left = *size;
    left += tl_clamp_int(before, -left - 1, 0);
    left += tl_clamp_int(after, -*size - 1, 0);
    TL_REQUIRE(ctx, left >= 0, TL_ERR_SHAPE,
               "padding (%" PRId64 ", %" PRId64 ") crops more than the size %" PRId64
               " of axis %zu",
               before, after, *size, axis);
    TL_REQUIRE(ctx, mode != TL_PAD_REFLECT || most <= 0 || most < *size, TL_ERR_SHAPE,
               "reflecting by %" PRId64 " needs more than the size %" PRId64 " of axis %zu", most,
               *size, axis);
    TL_REQUIRE(ctx, mode != TL_PAD_REPLICATE || most <= 0 || *size > 0, TL_ERR_SHAPE,
               "axis %zu is empty, so it has no edge to replicate", axis);
    TL_REQUIRE(ctx,
               !__builtin_add_overflow(*size, before, size) &&
                   !__builtin_add_overflow(*size, after, size),
               TL_ERR_LIMIT, "the padded size of axis %zu passes 2^63", axis);
    return TL_OK;
}

/* Fills in the amounts of `plan`. */
static tl_status pad(tl_context *ctx, tl_padding *plan, const tl_tensor *x, const int64_t *padding,
                     size_t padding_count, tl_tensor **result) {
    const tl_pad_mode mode = plan->mode;
    TL_REQUIRE(ctx, mode >= TL_PAD_CONSTANT && mode <= TL_PAD_REPLICATE, TL_ERR_ARGUMENT,
               "there is no mode %" PRIu32, mode);
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_REQUIRE(ctx, padding != NULL || padding_count == 0, TL_ERR_ARGUMENT, "padding is NULL");
    TL_REQUIRE(ctx, padding_count % 2 == 0 && padding_count / 2 <= x->rank, TL_ERR_SHAPE,
               "padding has %zu amounts, expected a pair for each of up to %zu axes", padding_count,
               x->rank);
    TL_REQUIRE(ctx, mode == TL_PAD_CONSTANT || plan->value == 0, TL_ERR_ARGUMENT,
               "only constant padding takes a value");
    TL_TRY(tl_check_value(ctx, "value", plan->value, x->dtype));
    tl_tensor shaped = *x, *y;
    for (size_t pair = 0; pair < padding_count / 2; pair++) {
        size_t axis = x->rank - 1 - pair;
        plan->before[axis] = padding[2 * pair];
        TL_TRY(pad_size(ctx, mode, axis, plan->before[axis], padding[2 * pair + 1],
                        &shaped.shape[axis]));
    }
    TL_TRY(
        tl_result(ctx, result, &(tl_result_spec){x->dtype, shaped.shape, x->rank, .like = x}, &y));
    pad_from(ctx, plan, 0, x, y);
    return TL_OK;
}

tl_status tl_pad(tl_context *ctx, tl_pad_mode mode, const tl_tensor *x, const int64_t *padding,
                 size_t padding_count, double value, tl_tensor **result) {
    tl_padding plan = {mode, .value = value};
    return TL_RECORDED(ctx, "pad", pad(ctx, &plan, x, padding, padding_count, result), TL_RULE_PAD,
                       TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(plan));
}

static tl_status triangle(tl_context *ctx, const tl_tensor *x, int64_t diagonal, bool lower,
                          tl_tensor **result) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_rank(ctx, "x", x, 2, TL_MAX_RANK));
    tl_tensor *y, *edges;
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){x->dtype, x->shape, x->rank, .in_place = true},
                     &y));
    if (tl_count(x) == 0) {
        return TL_OK;
    }
    size_t last = x->rank - 1;
    int64_t rows = x->shape[last - 1], columns = x->shape[last];
    tl_tensor shaped = tl_collapsed(x, ~tl_only_axis(last - 1));
    TL_TRY(tl_temporary(ctx, TL_I64, shaped.shape, shaped.rank, &edges));
    int64_t first_edge = tl_clamp_int(diagonal, -rows, columns) + lower;
    for (int64_t row = 0; row < rows; row++) {
        ((int64_t *)edges->data)[row] = tl_clamp_int(first_edge + row, 0, columns);
    }
    tl_row_job job = {
        .kernel = tl_triangle_rows,
        .parameters = &(tl_triangle_parameters){tl_element_size(x->dtype), lower},
        .element_cycles = 0.3,
        .axes = tl_only_axis(last),
        .operands = {{x, x->dtype, TL_READ}, {y, x->dtype, TL_WRITE}, {edges, TL_I64, TL_READ}},
    };
    return tl_for_each_row(ctx, &job);
}

tl_status tl_lower_triangle(tl_context *ctx, const tl_tensor *x, int64_t diagonal,
                            tl_tensor **result) {
    return TL_RECORDED(ctx, "lower_triangle", triangle(ctx, x, diagonal, true, result),
                       TL_RULE_LOWER_TRIANGLE, TL_INPUTS(x), TL_RESULTS(result),
                       TL_ATTRIBUTES(diagonal));
}

tl_status tl_upper_triangle(tl_context *ctx, const tl_tensor *x, int64_t diagonal,
                            tl_tensor **result) {
    return TL_RECORDED(ctx, "upper_triangle", triangle(ctx, x, diagonal, false, result),
                       TL_RULE_UPPER_TRIANGLE, TL_INPUTS(x), TL_RESULTS(result),
                       TL_ATTRIBUTES(diagonal));
}
