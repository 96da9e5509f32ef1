/* ConstantOfShape, Range and EyeLike. */
#include "runner/tensors/operands.h"
#include "tenlane/copy.h"
#include "tenlane/create.h"

static tl_status check_value(tl_context *ctx, tl_step *step) {
    const tl_tensor *value = tl_attr_tensor(step, "value");
    TL_REQUIRE(ctx, value == NULL || tl_count(value) == 1, TL_ERR_FORMAT,
               "value has shape %s, expected one element", tl_shape_of(value).text);
    return TL_OK;
}

/* The result is one element, broadcast. */
static tl_status constant_of_shape(tl_context *ctx, tl_step *step) {
    const tl_tensor *value = tl_attr_tensor(step, "value");
    tl_ints shape;
    tl_tensor shaped, *one = NULL;
    TL_TRY(tl_in_ints(ctx, step, 0, &shape));
    TL_TRY(
        tl_describe(ctx, value != NULL ? value->dtype : TL_F32, shape.items, shape.count, &shaped));
    TL_TRY(tl_temp_new(ctx, step, shaped.dtype, NULL, 0, &one));
    memcpy(one->data, value != NULL ? (const void *)value->data : &(float){0}, tl_bytes(one));
    const tl_tensor view = tl_broadcast_to(one, shaped.shape, shaped.rank);
    return tl_out_view(ctx, step, 0, &view);
}

/* A step that leads away from the limit gives no elements. Floats are computed in f64, which is as
 * precise as any `stash_type`. */
static tl_status range(tl_context *ctx, tl_step *step) {
    const tl_dtype dtype = tl_in(step, 0)->dtype;
    double floats[3] = {0};
    int64_t ints[3] = {0};
    for (size_t i = 0; i < 3; i++) {
        TL_TRY(tl_is_float(dtype) ? tl_in_float(ctx, step, i, &floats[i])
                                  : tl_in_int(ctx, step, i, &ints[i]));
    }
    if (tl_is_float(dtype)) {
        const bool is_empty = floats[2] > 0 ? floats[1] < floats[0] : floats[1] > floats[0];
        return tl_tensor_arange(ctx, dtype, floats[0], floats[!is_empty], floats[2],
                                tl_out(step, 0));
    }
    const bool is_empty = ints[2] > 0 ? ints[1] < ints[0] : ints[1] > ints[0];
    return tl_tensor_arange_int(ctx, dtype, ints[0], ints[!is_empty], ints[2], tl_out(step, 0));
}

static tl_status eye_like(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    tl_tensor **y = tl_out(step, 0);
    TL_TRY(tl_check_rank(ctx, "input", x, 2, 2));
    TL_TRY(tl_tensor_zeros(ctx, tl_attr_dtype(step, "dtype", x->dtype), x->shape, 2, y));
    const int64_t rows = x->shape[0], columns = x->shape[1];
    const int64_t k = tl_clamp_int(tl_attr_int(step, "k", 0), -rows, columns);
    const int64_t row = tl_max_int(-k, 0), column = tl_max_int(k, 0);
    tl_tensor ones;
    tl_reshaped(*y, (int64_t[]){rows * columns}, 1, &ones);
    ones = tl_sliced(&ones, 0, row * columns + column, tl_min_int(rows - row, columns - column),
                     columns + 1);
    return tl_fill(ctx, 1, &ones);
}

const tl_operator tl_creation_operators[] = {
    TL_OPERATOR("ConstantOfShape", constant_of_shape, 1, 1, .attributes = "value:t",
                .check = check_value),
    TL_OPERATOR("Range", range, 3, 3, .attributes = "stash_type:i"),
    TL_OPERATOR("EyeLike", eye_like, 1, 1, .attributes = "dtype:d k:i"),
    {0},
};
