/* The operators that find the largest or smallest elements: ArgMax, ArgMin, Hardmax and TopK. */
#include "runner/tensors/operands.h"
#include "tenlane/elementwise.h"
#include "tenlane/index.h"
#include "tenlane/sort.h"
#include "tenlane/view.h"

static tl_status arg_extreme(tl_context *ctx, tl_step *step) {
    tl_tensor x = *tl_in(step, 0), **y = tl_out(step, 0);
    size_t axis = 0;
    TL_TRY(tl_attr_axis(ctx, step, 0, &axis));
    const bool takes_last = tl_attr_int(step, "select_last_index", 0) != 0;
    x = takes_last ? tl_reversed(&x, axis) : x;
    TL_TRY(tl_reduce(ctx, (tl_reduce_op)tl_code(step), &x, (int32_t[]){(int32_t)axis}, 1,
                     tl_attr_int(step, "keepdims", 1) != 0, y));
    const int64_t last = x.shape[axis] - 1;
    const tl_tensor minuend = tl_over(&last, TL_I64, NULL, 0);
    return takes_last ? tl_binary(ctx, TL_BINARY_SUBTRACT, &minuend, *y, y) : TL_OK;
}

static tl_status hardmax(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *rows = x, *one = NULL;
    const bool flattens = tl_opset(step) < 13;
    size_t axis = 0;
    TL_TRY(tl_attr_axis(ctx, step, flattens ? 1 : -1, &axis));
    if (tl_count(x) == 0) {
        return tl_out_forward(ctx, step, 0, 0);
    }
    if (flattens) {
        TL_TRY(
            tl_temp_reshape(ctx, step, &rows, (int64_t[]){tl_shape_count(x->shape, axis), -1}, 2));
        axis = 1;
    }
    tl_tensor **largest = tl_temp(step), **y = tl_temp(step);
    TL_TRY(tl_reduce(ctx, TL_REDUCE_ARGMAX, rows, (int32_t[]){(int32_t)axis}, 1, true, largest));
    TL_TRY(tl_tensor_zeros(ctx, x->dtype, rows->shape, rows->rank, y));
    TL_TRY(tl_temp_scalar(ctx, step, x->dtype, 1, &one));
    TL_TRY(tl_scatter(ctx, *y, (int32_t)axis, *largest, one, y));
    return tl_tensor_reshape(ctx, *y, x->shape, x->rank, tl_out(step, 0));
}

/* The results are sorted even if they need not be. */
static tl_status top_k(tl_context *ctx, tl_step *step) {
    int64_t k = tl_attr_int(step, "k", 0);
    size_t axis = 0;
    TL_TRY(tl_attr_axis(ctx, step, -1, &axis));
    TL_TRY(tl_in_int(ctx, step, 1, &k));
    return tl_top_k(ctx, tl_in(step, 0), k, (int32_t)axis, tl_attr_int(step, "largest", 1) != 0,
                    tl_out(step, 0), tl_out(step, 1));
}

#define ARG_ATTRIBUTES "axis:i keepdims:i select_last_index:i"

const tl_operator tl_order_operators[] = {
    TL_OPERATOR("ArgMax", arg_extreme, 1, 1, .code = TL_REDUCE_ARGMAX,
                .attributes = ARG_ATTRIBUTES),
    TL_OPERATOR("ArgMin", arg_extreme, 1, 1, .code = TL_REDUCE_ARGMIN,
                .attributes = ARG_ATTRIBUTES),
    TL_OPERATOR("Hardmax", hardmax, 1, 1, .attributes = "axis:i"),
    TL_OPERATOR("TopK", top_k, 1, 1, .outputs = 2, .until = 9, .attributes = "axis:i k:i!"),
    TL_OPERATOR("TopK", top_k, 2, 2, .outputs = 2, .since = 10,
                .attributes = "axis:i largest:i sorted:i"),
    {0},
};
