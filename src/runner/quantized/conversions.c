/* QuantizeLinear and DequantizeLinear, for a tensor, an axis or blocks, and DynamicQuantizeLinear.
 */
#include "runner/layers/compose.h"
#include "runner/quantized/affine.h"

enum { X, SCALE, ZERO_POINT };

#define QUANTIZED (TL_BYTES | TL_ONLY(TL_I16))
#define UNQUANTIZED (TL_FLOATS | TL_ONLY(TL_I32))

/* In these attributes, 0 stands for none. */
static tl_dtype dtype_attribute(const tl_step *step, const char *name, tl_dtype fallback) {
    const int64_t number = tl_attr_int(step, name, 0);
    return number != 0 ? tl_dtype_of_onnx(number) : fallback;
}

static tl_status check(tl_context *ctx, tl_step *step) {
    const char *const names[] = {"output_dtype", "precision"};
    for (size_t i = 0; i < 2; i++) {
        TL_REQUIRE(ctx, dtype_attribute(step, names[i], TL_F32) != 0, TL_ERR_UNSUPPORTED,
                   "dtype %s", tl_onnx_dtype_name(tl_attr_int(step, names[i], 0)));
    }
    TL_REQUIRE(ctx, tl_attr_int(step, "block_size", 0) >= 0, TL_ERR_ARGUMENT,
               "block_size is negative");
    return TL_OK;
}

static bool is_per_tensor(const tl_tensor *parameter) {
    return parameter == NULL || (tl_count(parameter) == 1 && parameter->rank <= 1);
}

/* A scale or zero point, in a shape that broadcasts to the input. */
static tl_status spread(tl_context *ctx, tl_step *step, size_t index, tl_tensor *view) {
    static const float zero = 0;
    const tl_tensor *x = tl_in(step, X), *given = tl_in(step, index);
    const char *name = index == SCALE ? "the scale" : "the zero point";
    if (is_per_tensor(given)) {
        *view = given != NULL ? *given : tl_over(&zero, TL_F32, NULL, 0);
        view->rank = 0;
        return TL_OK;
    }
    size_t axis;
    TL_TRY(tl_axis_index(ctx, tl_attr_int(step, "axis", 1), x->rank, &axis));
    const size_t block_size = (size_t)tl_attr_int(step, "block_size", 0);
    *view = *given;
    if (block_size == 0) {
        TL_TRY(tl_check_shape(ctx, name, given, &x->shape[axis], 1));
        while (view->rank < x->rank - axis) {
            *view = tl_unsqueezed(view, view->rank);
        }
        return TL_OK;
    }
    tl_tensor blocks = *x, *numbers;
    blocks.shape[axis] = (int64_t)tl_divide_up((size_t)x->shape[axis], block_size);
    TL_TRY(tl_check_shape(ctx, name, given, blocks.shape, blocks.rank));
    const int64_t length = tl_count(x) != 0 ? x->shape[axis] : 1;
    TL_TRY(tl_temp_new(ctx, step, TL_I64, &length, 1, &numbers));
    for (size_t i = 0; i < (size_t)length; i++) {
        ((int64_t *)(void *)numbers->data)[i] = (int64_t)(i / block_size);
    }
    if (x->shape[axis] != 0) {
        TL_LET(step, *view, tl_index_select, given, (int32_t)axis, numbers);
    }
    return TL_OK;
}

static tl_status convert_whole(tl_context *ctx, tl_step *step, tl_affine from, tl_affine to) {
    const tl_int8_operands operands = tl_conversion(tl_in(step, X), from, to);
    return TL_CALL(ctx, "quantize",
                   tl_int8_elementwise(ctx, TL_INT8_CONVERT, &operands, tl_out(step, 0)));
}

static tl_status quantize(tl_context *ctx, tl_step *step) {
    const tl_tensor *scale = tl_in(step, SCALE), *zero_point = tl_in(step, ZERO_POINT);
    tl_tensor x = *tl_in(step, X), scales = *scale, zero_points;
    const tl_dtype dtype =
        dtype_attribute(step, "output_dtype", zero_point != NULL ? zero_point->dtype : TL_U8);
    TL_TRY(tl_check_dtype(ctx, "x", x.dtype, UNQUANTIZED));
    TL_TRY(tl_check_dtype(ctx, "the scale", scale->dtype, UNQUANTIZED));
    TL_TRY(tl_check_dtype(ctx, "the result", dtype, QUANTIZED));
    TL_TRY(tl_check_dtype(ctx, "the zero point", zero_point != NULL ? zero_point->dtype : dtype,
                          TL_ONLY(dtype)));
    const bool has_integers = x.dtype == TL_I32 || scale->dtype == TL_I32;
    const tl_dtype precision =
        dtype_attribute(step, "precision", has_integers ? TL_F64 : scale->dtype);
    TL_TRY(tl_check_dtype(ctx, "precision", precision, TL_FLOATS));
    if (precision == TL_F32 && !has_integers && dtype != TL_I16 && is_per_tensor(scale) &&
        is_per_tensor(zero_point)) {
        tl_affine to;
        TL_TRY(tl_read_affine(ctx, scale, zero_point, dtype, &to));
        return convert_whole(ctx, step, tl_unquantized(x.dtype), to);
    }
    TL_TRY(spread(ctx, step, SCALE, &scales));
    TL_TRY(spread(ctx, step, ZERO_POINT, &zero_points));
    if (precision != TL_F32) {
        static const float one = 1;
        TL_LET(step, x, tl_cast, &x, precision);
        TL_LET(step, scales, tl_cast, &scales, precision);
        TL_TRY(tl_update(ctx, TL_BINARY_DIVIDE, &x, &scales));
        TL_TRY(tl_unary(ctx, TL_UNARY_ROUND, &x, TL_INTO(x)));
        scales = tl_over(&one, TL_F32, NULL, 0);
    }
    return TL_CALL(ctx, "quantize",
                   tl_int8_convert_each(ctx, &x, &scales, &zero_points, dtype, tl_out(step, 0)));
}

static tl_status dequantize(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, X), *scale = tl_in(step, SCALE);
    const tl_tensor *zero_point = tl_in(step, ZERO_POINT);
    const tl_dtype dtype = dtype_attribute(step, "output_dtype", scale->dtype);
    TL_TRY(tl_check_dtype(ctx, "x", x->dtype, QUANTIZED | TL_ONLY(TL_I32)));
    TL_TRY(tl_check_dtype(ctx, "the scale", scale->dtype, TL_FLOATS));
    TL_TRY(tl_check_dtype(ctx, "the result", dtype, TL_FLOATS));
    TL_TRY(tl_check_dtype(ctx, "the zero point", (zero_point != NULL ? zero_point : x)->dtype,
                          TL_ONLY(x->dtype)));
    if (tl_element_size(x->dtype) == 1 && is_per_tensor(scale) && is_per_tensor(zero_point)) {
        tl_affine from;
        TL_TRY(tl_read_affine(ctx, scale, zero_point, x->dtype, &from));
        return convert_whole(ctx, step, from, tl_unquantized(dtype));
    }
    tl_tensor scales, zero_points;
    TL_TRY(spread(ctx, step, SCALE, &scales));
    TL_TRY(spread(ctx, step, ZERO_POINT, &zero_points));
    return TL_CALL(ctx, "dequantize",
                   tl_int8_convert_each(ctx, x, &scales, &zero_points, dtype, tl_out(step, 0)));
}

static tl_status quantize_dynamically(tl_context *ctx, tl_step *step) {
    tl_affine affine;
    tl_tensor *scale, *zero_point;
    TL_TRY(tl_quantize_to_fit(ctx, tl_in(step, X), &affine, tl_out(step, 0)));
    TL_TRY(tl_out_new(ctx, step, SCALE, TL_F32, NULL, 0, &scale));
    TL_TRY(tl_out_new(ctx, step, ZERO_POINT, TL_U8, NULL, 0, &zero_point));
    memcpy(scale->data, &affine.scale, sizeof affine.scale);
    *(uint8_t *)zero_point->data = (uint8_t)affine.zero_point;
    return TL_OK;
}

const tl_operator tl_quantize_operators[] = {
    TL_OPERATOR("QuantizeLinear", quantize, 2, 3, .since = 10, .check = check,
                .attributes = "axis:i block_size:i output_dtype:i precision:i saturate:i"),
    TL_OPERATOR("DequantizeLinear", dequantize, 2, 3, .since = 10, .check = check,
                .attributes = "axis:i block_size:i output_dtype:i"),
    TL_OPERATOR("DynamicQuantizeLinear", quantize_dynamically, 1, 1, .outputs = 3, .since = 11,
                .flags = TL_ONE_CALL),
    TL_OPERATOR("QuantizeLinear", quantize, 2, 3, .domain = TL_DOMAIN_MICROSOFT,
                .attributes = "axis:i"),
    TL_OPERATOR("DequantizeLinear", dequantize, 2, 3, .domain = TL_DOMAIN_MICROSOFT,
                .attributes = "axis:i"),
    {0},
};
