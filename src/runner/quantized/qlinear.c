/* The operators from bytes to bytes that have no weights, which ONNX Runtime's quantiser and the
 * QDQ pass write. Each is a float operator between DequantizeLinear and QuantizeLinear. A quantised
 * input is three in a row, with its scale and zero point, and the result's two follow. */
#include "runner/layers/compose.h"
#include "runner/layers/pool.h"
#include "runner/layers/sliding.h"
#include "runner/quantized/affine.h"

#include <math.h>

enum { TRIPLE = 3 };

static tl_status read_input(tl_context *ctx, const tl_step *step, size_t first, tl_affine *affine) {
    TL_REQUIRE(ctx, tl_has_in(step, first) && tl_has_in(step, first + 1), TL_ERR_ARGUMENT,
               "input %zu or its scale is left out", first);
    return tl_read_affine(ctx, tl_in(step, first + 1), tl_in(step, first + 2),
                          tl_in(step, first)->dtype, affine);
}

/* With no zero point, it has the dtype `usual`. */
static tl_status read_result(tl_context *ctx, const tl_step *step, size_t first, tl_dtype usual,
                             tl_affine *affine) {
    TL_REQUIRE(ctx, tl_has_in(step, first), TL_ERR_ARGUMENT, "the result's scale is left out");
    return tl_read_affine(ctx, tl_in(step, first), tl_in(step, first + 1),
                          tl_has_in(step, first + 1) ? 0 : usual, affine);
}

static tl_status elementwise(tl_context *ctx, tl_step *step) {
    const size_t count = tl_code(step) == TL_INT8_CONVERT ? 1 : 2;
    tl_int8_operands operands = {.low = tl_attr_float(step, "low", -INFINITY),
                                 .high = tl_attr_float(step, "high", INFINITY)};
    for (size_t i = 0; i < count; i++) {
        operands.tensors[i] = tl_in(step, i * TRIPLE);
        TL_TRY(read_input(ctx, step, i * TRIPLE, &operands.inputs[i]));
    }
    /* An internal operator ends with a QuantizeLinear, whose usual dtype is u8. */
    const tl_dtype usual =
        step->node->op->domain == TL_DOMAIN_TENLANE ? TL_U8 : operands.inputs[0].dtype;
    TL_TRY(read_result(ctx, step, count * TRIPLE, usual, &operands.output));
    return tl_int8_elementwise(ctx, (tl_int8_op)tl_code(step), &operands, tl_out(step, 0));
}

static tl_status convert(tl_context *ctx, const tl_tensor *x, tl_affine from, tl_affine to,
                         tl_tensor **result) {
    const tl_int8_operands operands = tl_conversion(x, from, to);
    return TL_CALL(ctx, "quantize", tl_int8_elementwise(ctx, TL_INT8_CONVERT, &operands, result));
}

/* The triple at `first`, as a new intermediate. */
static tl_status convert_input(tl_context *ctx, tl_step *step, size_t first, tl_affine to,
                               tl_tensor *view) {
    tl_affine from;
    TL_TRY(read_input(ctx, step, first, &from));
    TL_LET(step, *view, convert, tl_in(step, first), from, to);
    return TL_OK;
}

/* For an operator of one input. */
static tl_status dequantize(tl_context *ctx, tl_step *step, tl_tensor *x) {
    return convert_input(ctx, step, 0, tl_unquantized(TL_F32), x);
}

static tl_status quantize(tl_context *ctx, tl_step *step, const tl_tensor *y) {
    tl_affine to;
    TL_TRY(read_result(ctx, step, TRIPLE, tl_in(step, 0)->dtype, &to));
    return convert(ctx, y, tl_unquantized(TL_F32), to, tl_out(step, 0));
}

static tl_status sigmoid(tl_context *ctx, tl_step *step) {
    tl_tensor x;
    TL_TRY(dequantize(ctx, step, &x));
    TL_TRY(tl_unary(ctx, TL_UNARY_SIGMOID, &x, TL_INTO(x)));
    return quantize(ctx, step, &x);
}

static tl_status leaky_relu(tl_context *ctx, tl_step *step) {
    tl_tensor x;
    TL_TRY(dequantize(ctx, step, &x));
    TL_TRY(tl_leaky_relu(ctx, &x, tl_attr_float(step, "alpha", 0.01F), TL_INTO(x)));
    return quantize(ctx, step, &x);
}

/* Before opset 13, it spans every axis from `axis` on. */
static tl_status softmax(tl_context *ctx, tl_step *step) {
    tl_tensor x;
    size_t axis;
    TL_TRY(dequantize(ctx, step, &x));
    TL_TRY(tl_axis_index(ctx, tl_attr_int(step, "axis", -1), x.rank, &axis));
    tl_tensor y = x;
    if (tl_attr_int(step, "opset", 0) < 13) {
        y.shape[axis] = tl_count_along(&x, tl_axis_range(axis, x.rank));
        TL_LET(step, y, tl_tensor_reshape, &x, y.shape, axis + 1);
    }
    TL_TRY(tl_softmax(ctx, &y, (int32_t)axis, TL_INTO(y)));
    tl_reshaped(&y, x.shape, x.rank, &x);
    return quantize(ctx, step, &x);
}

/* Moves the channels to axis 1 or back, if the node says that they are last. */
static void move_channels(const tl_step *step, bool is_back, tl_tensor *x) {
    for (size_t i = 2; tl_attr_int(step, "channels_last", 0) != 0 && i < x->rank; i++) {
        const size_t axis = is_back ? i : x->rank + 1 - i;
        *x = tl_transposed(x, axis - 1, axis);
    }
}

/* Without a window it is global. */
static tl_status average_pool(tl_context *ctx, tl_step *step) {
    tl_tensor x;
    TL_TRY(dequantize(ctx, step, &x));
    TL_TRY(tl_check_rank(ctx, "X", &x, 3, TL_MAX_RANK));
    move_channels(step, false, &x);
    if (tl_attr(step, "kernel_shape") != NULL) {
        TL_TRY(tl_pool_averages(ctx, step, &x));
    } else {
        TL_LET(step, x, tl_reduce_over, TL_REDUCE_MEAN, &x, tl_axis_range(2, x.rank));
    }
    move_channels(step, true, &x);
    return quantize(ctx, step, &x);
}

/* These two move their inputs, so those are converted first. */
static tl_status concat(tl_context *ctx, tl_step *step) {
    const size_t count = (tl_in_count(step) - 2) / TRIPLE;
    TL_REQUIRE(ctx, 2 + count * TRIPLE == tl_in_count(step), TL_ERR_ARGUMENT,
               "each input needs a scale and a zero point");
    tl_affine to;
    size_t axis;
    TL_TRY(read_result(ctx, step, 0, 0, &to));
    TL_TRY(tl_axis_index(ctx, tl_attr_int(step, "axis", 0), tl_in(step, 2)->rank, &axis));
    tl_tensor *views = tl_temp_bytes(ctx, step, count * (sizeof *views + sizeof(tl_tensor *)));
    TL_TRY(tl_allocated(views));
    const tl_tensor **parts = (const tl_tensor **)(void *)(views + count);
    for (size_t i = 0; i < count; i++) {
        parts[i] = &views[i];
        TL_TRY(convert_input(ctx, step, 2 + i * TRIPLE, to, &views[i]));
    }
    return tl_concatenate(ctx, parts, count, (int32_t)axis, tl_out(step, 0));
}

static tl_status where(tl_context *ctx, tl_step *step) {
    tl_affine to;
    tl_tensor a, b;
    TL_TRY(read_result(ctx, step, 1 + 2 * TRIPLE, 0, &to));
    TL_TRY(convert_input(ctx, step, 1, to, &a));
    TL_TRY(convert_input(ctx, step, 1 + TRIPLE, to, &b));
    return tl_where(ctx, tl_in(step, 0), &a, &b, tl_out(step, 0));
}

#define MICROSOFT(...) TL_OPERATOR(__VA_ARGS__, .domain = TL_DOMAIN_MICROSOFT)
#define CLIPPED(name, op, inputs)                                                                \
    TL_OPERATOR(name, elementwise, 2, inputs, .domain = TL_DOMAIN_TENLANE, .flags = TL_ONE_CALL, \
                .code = (op), .attributes = TL_CLIP_ATTRIBUTES)

const tl_operator tl_qlinear_operators[] = {
    MICROSOFT("QLinearAdd", elementwise, 2, 8, .flags = TL_ONE_CALL, .code = TL_INT8_ADD),
    MICROSOFT("QLinearMul", elementwise, 2, 8, .flags = TL_ONE_CALL, .code = TL_INT8_MULTIPLY),
    MICROSOFT("QLinearSigmoid", sigmoid, 2, 5),
    MICROSOFT("QLinearLeakyRelu", leaky_relu, 2, 5, .attributes = "alpha:f"),
    MICROSOFT("QLinearSoftmax", softmax, 2, 5, .attributes = "axis:i opset:i!"),
    MICROSOFT("QLinearGlobalAveragePool", average_pool, 5, 5, .attributes = "channels_last:i"),
    MICROSOFT("QLinearAveragePool", average_pool, 2, 5,
              .attributes = "kernel_shape:I! " TL_WINDOW_ATTRIBUTES
                            " ceil_mode:i count_include_pad:i channels_last:i"),
    MICROSOFT("QLinearConcat", concat, 5, TL_MANY, .attributes = "axis:i!"),
    MICROSOFT("QLinearWhere", where, 9, 9),
    CLIPPED("Int8Clip", TL_INT8_CONVERT, 5),
    CLIPPED("Int8Add", TL_INT8_ADD, 8),
    CLIPPED("Int8Mul", TL_INT8_MULTIPLY, 8),
    {0},
};
