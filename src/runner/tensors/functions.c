/* The elementwise operators that have kernels of their own. */
#include "kernels/runner/functions.h"

#include "runner/tensors/operands.h"
#include "tensor/map.h"

typedef struct function_call {
    tl_function function;
    tl_dtypes dtypes;
    double parameters[TL_FUNCTION_PARAMETERS];
} function_call;

static tl_status map_inputs(tl_context *ctx, tl_step *step, const function_call *call) {
    const tl_tensor *a = tl_in(step, 0), *b = tl_in(step, 1);
    tl_tensor shaped = *a, *y = NULL;
    TL_TRY(tl_check_input(ctx, "the input", a, call->dtypes));
    if (b != NULL) {
        TL_TRY(tl_check_matching(ctx, "the second input", b, a));
        TL_TRY(tl_broadcast_shapes(ctx, shaped.shape, &shaped.rank, b->shape, b->rank));
    }
    TL_TRY(tl_result(ctx, tl_out_over_any(step),
                     &(tl_result_spec){a->dtype, shaped.shape, shaped.rank, a, .in_place = true},
                     &y));
    tl_dtype work = tl_compute_dtype(a->dtype);
    if (!tl_is_float(work) && call->function == TL_FUNCTION_SHRINK) {
        work = TL_F64;
    }
    const tl_kernel_pair pair =
        tl_function_kernels_for(ctx->isa, work)->by_function[call->function];
    tl_map(ctx, &(tl_map_job){
                    .kernel = tl_is_float(work) ? pair.floats : pair.integers,
                    .parameters = call->parameters,
                    .element_cycles = call->function <= TL_FUNCTION_ELU ? 2 : 0.4,
                    .operand_count = b != NULL ? 3 : 2,
                    .operands = {{y, work, TL_WRITE}, {a, work, TL_READ}, {b, work, TL_READ}}});
    return TL_OK;
}

static tl_status apply(tl_context *ctx, tl_step *step, function_call call) {
    return TL_CALL(ctx, "elementwise", map_inputs(ctx, step, &call));
}

/* With `alpha`, for the operators that have one. */
static tl_status of_floats(tl_context *ctx, tl_step *step) {
    return apply(
        ctx, step,
        (function_call){(tl_function)tl_code(step), TL_FLOATS, {tl_attr_float(step, "alpha", 1)}});
}

static tl_status of_integers(tl_context *ctx, tl_step *step) {
    return apply(ctx, step, (function_call){(tl_function)tl_code(step), .dtypes = TL_INTEGERS});
}

/* tl_unary's sign of NaN is 0, as in PyTorch. */
static tl_status sign(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    return tl_is_float(x->dtype) ? of_floats(ctx, step)
                                 : tl_unary(ctx, TL_UNARY_SIGN, x, tl_out_over(step, 0, 0));
}

static tl_status elu(tl_context *ctx, tl_step *step) {
    const double alpha = tl_attr_float(step, "alpha", 1);
    return apply(ctx, step, (function_call){TL_FUNCTION_ELU, TL_FLOATS, {alpha, 1, 1}});
}

static tl_status celu(tl_context *ctx, tl_step *step) {
    const double alpha = tl_attr_float(step, "alpha", 1);
    return apply(ctx, step, (function_call){TL_FUNCTION_ELU, TL_FLOATS, {alpha, 1, alpha}});
}

static tl_status selu(tl_context *ctx, tl_step *step) {
    const double alpha = tl_attr_float(step, "alpha", 1.6732632423543772F);
    const double gamma = tl_attr_float(step, "gamma", 1.0507009873554805F);
    return apply(ctx, step, (function_call){TL_FUNCTION_ELU, TL_FLOATS, {alpha, gamma, 1}});
}

static tl_status hard_sigmoid(tl_context *ctx, tl_step *step) {
    const double alpha = tl_attr_float(step, "alpha", 0.2F),
                 beta = tl_attr_float(step, "beta", 0.5F);
    return apply(ctx, step, (function_call){TL_FUNCTION_HARD_SIGMOID, TL_FLOATS, {alpha, beta}});
}

static tl_status shrink(tl_context *ctx, tl_step *step) {
    const double lambda = tl_attr_float(step, "lambd", 0.5F), bias = tl_attr_float(step, "bias", 0);
    return apply(ctx, step, (function_call){TL_FUNCTION_SHRINK, TL_NUMBERS, {lambda, bias}});
}

static tl_status prelu(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    TL_TRY(tl_check_broadcasts_to(ctx, "slope", tl_in(step, 1), x->shape, x->rank));
    return apply(ctx, step, (function_call){TL_FUNCTION_PRELU, .dtypes = TL_NUMBERS});
}

static tl_status bit_shift(tl_context *ctx, tl_step *step) {
    const tl_function shift = TL_FUNCTION_SHIFT_LEFT + tl_attr_choice(step, "direction");
    return apply(ctx, step, (function_call){shift, .dtypes = TL_ONLY(TL_U8)});
}

static tl_status modulo(tl_context *ctx, tl_step *step) {
    const tl_tensor *a = tl_in(step, 0), *b = tl_in(step, 1);
    if (tl_attr_int(step, "fmod", 0) == 0) {
        return tl_binary(ctx, TL_BINARY_REMAINDER, a, b, tl_out_over_any(step));
    }
    if (tl_is_float(a->dtype)) {
        return apply(ctx, step, (function_call){TL_FUNCTION_FMOD, .dtypes = TL_FLOATS});
    }
    tl_tensor **y = tl_out(step, 0);
    TL_TRY(tl_binary(ctx, TL_BINARY_DIVIDE, a, b, y));
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, *y, b, y));
    return tl_binary(ctx, TL_BINARY_SUBTRACT, a, *y, y);
}

#define FLOATS(name, function) TL_OPERATOR(name, of_floats, 1, 1, .code = TL_FUNCTION_##function)
#define BITWISE(name, inputs, function) \
    TL_OPERATOR(name, of_integers, inputs, inputs, .code = TL_FUNCTION_BITWISE_##function)

const tl_operator tl_function_operators[] = {
    FLOATS("Tan", TAN),
    FLOATS("Asin", ASIN),
    FLOATS("Acos", ACOS),
    FLOATS("Atan", ATAN),
    FLOATS("Sinh", SINH),
    FLOATS("Cosh", COSH),
    FLOATS("Asinh", ASINH),
    FLOATS("Acosh", ACOSH),
    FLOATS("Atanh", ATANH),
    FLOATS("Softplus", SOFTPLUS),
    FLOATS("Softsign", SOFTSIGN),
    FLOATS("Mish", MISH),
    TL_OPERATOR("Sign", sign, 1, 1, .code = TL_FUNCTION_SIGN),
    TL_OPERATOR("Swish", of_floats, 1, 1, .code = TL_FUNCTION_SWISH, .attributes = "alpha:f"),
    TL_OPERATOR("ThresholdedRelu", of_floats, 1, 1, .code = TL_FUNCTION_THRESHOLDED_RELU,
                .attributes = "alpha:f"),
    TL_OPERATOR("Elu", elu, 1, 1, .attributes = "alpha:f"),
    TL_OPERATOR("Celu", celu, 1, 1, .attributes = "alpha:f"),
    TL_OPERATOR("Selu", selu, 1, 1, .attributes = "alpha:f gamma:f"),
    TL_OPERATOR("HardSigmoid", hard_sigmoid, 1, 1, .attributes = "alpha:f beta:f"),
    TL_OPERATOR("Shrink", shrink, 1, 1, .attributes = "bias:f lambd:f"),
    TL_OPERATOR("PRelu", prelu, 2, 2),
    TL_OPERATOR("Mod", modulo, 2, 2, .attributes = "fmod:i"),
    BITWISE("BitwiseNot", 1, NOT),
    BITWISE("BitwiseAnd", 2, AND),
    BITWISE("BitwiseOr", 2, OR),
    BITWISE("BitwiseXor", 2, XOR),
    TL_OPERATOR("BitShift", bit_shift, 2, 2, .attributes = "direction:s!=LEFT|RIGHT"),
    {0},
};
