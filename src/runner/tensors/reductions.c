/* The Reduce operators, CumSum and CumProd. Each keeps its input's dtype. */
#include "kernels/runner/products.h"
#include "runner/tensors/operands.h"
#include "tenlane/copy.h"
#include "tenlane/elementwise.h"
#include "tenlane/reduce.h"
#include "tensor/rows.h"

#include <math.h>

/* Codes beside those of tl_reduce. */
enum { SUM_SQUARE = TL_REDUCE_LOG_SUM_EXP + 1, LOG_SUM };

/* The dtype to convert an input to, so that tl_reduce takes it, and rounds only once. */
static tl_dtype reducing_dtype(tl_reduce_op op, tl_dtype dtype) {
    if (tl_is_float(dtype)) {
        return op == SUM_SQUARE || op == LOG_SUM ? tl_compute_dtype(dtype) : dtype;
    }
    return op == TL_REDUCE_L2_NORM || op == TL_REDUCE_LOG_SUM_EXP || op == LOG_SUM ? TL_F64 : dtype;
}

/* The maximum of no elements is the dtype's lowest value, and the minimum its highest. */
static tl_status fill_with_bound(tl_context *ctx, tl_tensor *y, bool highest) {
    if (tl_is_float(y->dtype)) {
        return tl_fill(ctx, highest ? INFINITY : -INFINITY, y);
    }
    if (y->dtype == TL_U8 || y->dtype == TL_BOOL) {
        return tl_fill_int(ctx, !highest ? 0 : y->dtype == TL_U8 ? UINT8_MAX : 1, y);
    }
    const int64_t most = INT64_MAX >> (64 - 8 * tl_element_size(y->dtype));
    return tl_fill_int(ctx, highest ? most : -most - 1, y);
}

static tl_status reduce_over(tl_context *ctx, tl_step *step, const tl_axis_list *list) {
    const tl_tensor *x = tl_in(step, 0);
    const tl_dtype dtype = x->dtype;
    const tl_reduce_op op = (tl_reduce_op)tl_code(step);
    const int64_t length = tl_count_along(x, list->set);
    TL_TRY(tl_temp_as(ctx, step, &x, reducing_dtype(op, dtype), TL_LAYOUT_ANY));
    const bool lacks_extreme = length == 0 && (op == TL_REDUCE_MIN || op == TL_REDUCE_MAX);
    const bool integer_norm = op == TL_REDUCE_L1_NORM && !tl_is_float(dtype);
    const bool integer_mean = op == TL_REDUCE_MEAN && !tl_is_float(dtype);
    const bool sums = lacks_extreme || integer_norm || integer_mean || op >= SUM_SQUARE;
    if (integer_norm || op == SUM_SQUARE) {
        tl_tensor **terms = tl_temp(step);
        TL_TRY(integer_norm ? tl_unary(ctx, TL_UNARY_ABS, x, terms)
                            : tl_binary(ctx, TL_BINARY_MULTIPLY, x, x, terms));
        x = *terms;
    }
    int32_t axes[TL_MAX_RANK] = {0};
    for (size_t i = 0; i < list->count; i++) {
        axes[i] = (int32_t)list->items[i];
    }
    tl_tensor **y = tl_temp(step);
    TL_TRY(tl_reduce(ctx, sums ? TL_REDUCE_SUM : op, x, axes, list->count,
                     tl_attr_int(step, "keepdims", 1) != 0, y));
    if (op == LOG_SUM) {
        TL_TRY(tl_unary(ctx, TL_UNARY_LOG, *y, y));
    } else if (integer_mean && length != 0) {
        const tl_tensor divisor = tl_over(&length, TL_I64, NULL, 0);
        TL_TRY(tl_binary(ctx, TL_BINARY_DIVIDE, *y, &divisor, y));
    }
    TL_TRY(tl_out_as(ctx, step, 0, *y, dtype));
    return lacks_extreme && tl_wants_out(step, 0)
               ? fill_with_bound(ctx, *tl_out(step, 0), op == TL_REDUCE_MIN)
               : TL_OK;
}

static tl_status reduce(tl_context *ctx, tl_step *step) {
    const size_t rank = tl_in(step, 0)->rank;
    tl_ints given;
    tl_axis_list axes;
    TL_TRY(tl_attr_or_in_ints(ctx, step, "axes", 1, &given));
    given.items = given.count != 0 ? given.items : NULL;
    const bool none_is_none = tl_attr_int(step, "noop_with_empty_axes", 0) != 0;
    TL_TRY(tl_read_axis_list(ctx, given, rank, none_is_none ? 0 : rank, &axes));
    return reduce_over(ctx, step, &axes);
}

static tl_status cumulative_product(tl_context *ctx, const tl_tensor *x, size_t axis,
                                    const tl_tensor *y) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_NUMBERS));
    const tl_dtype work = tl_is_float(x->dtype) ? TL_F64 : TL_I64;
    const tl_row_job job = {
        .kernel = work == TL_F64 ? tl_running_product : tl_running_integer_product,
        .element_cycles = 4,
        .axes = tl_only_axis(axis),
        .operands = {{x, work, TL_READ}, {y, work, TL_WRITE}},
    };
    return tl_for_each_row(ctx, &job);
}

/* Reversing and excluding are views of the input and the result. */
static tl_status cumulate(tl_context *ctx, tl_step *step) {
    tl_tensor x = *tl_in(step, 0), *y = NULL;
    const bool sums = tl_code(step) == TL_REDUCE_SUM;
    int64_t given = 0;
    size_t axis = 0;
    TL_TRY(tl_in_int(ctx, step, 1, &given));
    TL_TRY(tl_axis_index(ctx, given, x.rank, &axis));
    TL_TRY(tl_temp_new(ctx, step, tl_is_float(x.dtype) ? x.dtype : TL_I64, x.shape, x.rank, &y));
    tl_tensor to = *y, *destination = &to;
    if (tl_attr_int(step, "reverse", 0) != 0) {
        x = tl_reversed(&x, axis);
        to = tl_reversed(&to, axis);
    }
    if (tl_attr_int(step, "exclusive", 0) != 0 && x.shape[axis] > 0) {
        tl_tensor first = tl_sliced(&to, axis, 0, 1, 1);
        TL_TRY(tl_fill(ctx, sums ? 0 : 1, &first));
        x.shape[axis]--;
        to = tl_sliced(&to, axis, 1, x.shape[axis], 1);
    }
    TL_TRY(sums ? tl_cumulative_sum(ctx, &x, (int32_t)axis, &destination)
                : TL_CALL(ctx, "cumulative_product", cumulative_product(ctx, &x, axis, &to)));
    return tl_out_as(ctx, step, 0, y, x.dtype);
}

/* The axes are an attribute before opset `moved`, and then an input. */
#define REDUCTION(name, op, moved)                                      \
    TL_OPERATOR(name, reduce, 1, 1, .until = (moved)-1, .code = (op),   \
                .attributes = "axes:I keepdims:i"),                     \
        TL_OPERATOR(name, reduce, 1, 2, .since = (moved), .code = (op), \
                    .attributes = "keepdims:i noop_with_empty_axes:i")

const tl_operator tl_reduction_operators[] = {
    REDUCTION("ReduceSum", TL_REDUCE_SUM, 13),
    REDUCTION("ReduceProd", TL_REDUCE_PRODUCT, 18),
    REDUCTION("ReduceMean", TL_REDUCE_MEAN, 18),
    REDUCTION("ReduceMin", TL_REDUCE_MIN, 18),
    REDUCTION("ReduceMax", TL_REDUCE_MAX, 18),
    REDUCTION("ReduceL1", TL_REDUCE_L1_NORM, 18),
    REDUCTION("ReduceL2", TL_REDUCE_L2_NORM, 18),
    REDUCTION("ReduceLogSumExp", TL_REDUCE_LOG_SUM_EXP, 18),
    REDUCTION("ReduceSumSquare", SUM_SQUARE, 18),
    REDUCTION("ReduceLogSum", LOG_SUM, 18),
    TL_OPERATOR("CumSum", cumulate, 2, 2, .code = TL_REDUCE_SUM,
                .attributes = "exclusive:i reverse:i"),
    TL_OPERATOR("CumProd", cumulate, 2, 2, .code = TL_REDUCE_PRODUCT,
                .attributes = "exclusive:i reverse:i"),
    {0},
};
