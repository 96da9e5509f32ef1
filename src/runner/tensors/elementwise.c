/* The elementwise operators and casts that public operations compute. */
#include "tenlane/elementwise.h"

#include "runner/tensors/operands.h"
#include "tenlane/copy.h"

#include <float.h>
#include <math.h>

static tl_status unary(tl_context *ctx, tl_step *step) {
    return tl_unary(ctx, (tl_unary_op)tl_code(step), tl_in(step, 0), tl_out_over(step, 0, 0));
}

static tl_status predicate(tl_context *ctx, tl_step *step) {
    return tl_unary(ctx, (tl_unary_op)tl_code(step), tl_in(step, 0), tl_out(step, 0));
}

/* Erf takes integers too. */
static tl_status error_function(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    if (tl_is_float(x->dtype)) {
        return unary(ctx, step);
    }
    tl_tensor **y = tl_temp(step);
    TL_TRY(tl_cast(ctx, x, TL_F32, y));
    TL_TRY(tl_unary(ctx, TL_UNARY_ERF, *y, y));
    return tl_out_as(ctx, step, 0, *y, x->dtype);
}

static tl_status gelu(tl_context *ctx, tl_step *step) {
    const tl_unary_op op = tl_attr_choice(step, "approximate") ? TL_UNARY_GELU_TANH : TL_UNARY_GELU;
    return tl_unary(ctx, op, tl_in(step, 0), tl_out_over(step, 0, 0));
}

static tl_status leaky_relu(tl_context *ctx, tl_step *step) {
    return tl_leaky_relu(ctx, tl_in(step, 0), tl_attr_float(step, "alpha", 0.01F),
                         tl_out_over(step, 0, 0));
}

static tl_status is_infinite(tl_context *ctx, tl_step *step) {
    const bool positive = tl_attr_int(step, "detect_positive", 1) != 0;
    const bool negative = tl_attr_int(step, "detect_negative", 1) != 0;
    const tl_tensor *x = tl_in(step, 0), *sought = NULL;
    TL_TRY(tl_check_dtype(ctx, "X", x->dtype, TL_FLOATS));
    if (positive && negative) {
        tl_tensor **magnitude = tl_temp(step);
        TL_TRY(tl_unary(ctx, TL_UNARY_ABS, x, magnitude));
        x = *magnitude;
    }
    TL_TRY(tl_temp_scalar(ctx, step, x->dtype,
                          positive   ? INFINITY
                          : negative ? -INFINITY
                                     : NAN,
                          &sought));
    return tl_binary(ctx, TL_BINARY_EQUAL, x, sought, tl_out(step, 0));
}

static tl_status arithmetic(tl_context *ctx, tl_step *step) {
    return tl_binary(ctx, (tl_binary_op)tl_code(step), tl_in(step, 0), tl_in(step, 1),
                     tl_out_over_any(step));
}

static tl_status comparison(tl_context *ctx, tl_step *step) {
    return tl_binary(ctx, (tl_binary_op)tl_code(step), tl_in(step, 0), tl_in(step, 1),
                     tl_out(step, 0));
}

/* Combines all the inputs into the intermediate `*total`, in their compute dtype. */
static tl_status combine_inputs(tl_context *ctx, tl_step *step, tl_tensor **total) {
    const tl_dtype dtype = tl_in(step, 0)->dtype;
    tl_tensor shaped = *tl_in(step, 0), **wide = tl_temp(step);
    for (size_t i = 1; i < tl_in_count(step); i++) {
        const tl_tensor *x = tl_in(step, i);
        TL_TRY(tl_check_dtype(ctx, "an input", x->dtype, TL_ONLY(dtype)));
        TL_TRY(tl_broadcast_shapes(ctx, shaped.shape, &shaped.rank, x->shape, x->rank));
    }
    TL_TRY(tl_describe(ctx, dtype, shaped.shape, shaped.rank, &shaped));
    const tl_tensor first = tl_broadcast_to(tl_in(step, 0), shaped.shape, shaped.rank);
    TL_TRY(tl_cast(ctx, &first, tl_compute_dtype(dtype), total));
    for (size_t i = 1; i < tl_in_count(step); i++) {
        const tl_tensor *x = tl_in(step, i);
        if (tl_is_narrow(dtype)) {
            const tl_tensor whole = tl_broadcast_to(x, shaped.shape, shaped.rank);
            TL_TRY(tl_cast(ctx, &whole, (*total)->dtype, wide));
            x = *wide;
        }
        TL_TRY(tl_binary(ctx, (tl_binary_op)tl_code(step), *total, x, total));
    }
    return TL_OK;
}

static tl_status variadic(tl_context *ctx, tl_step *step) {
    if (tl_in_count(step) <= 2) {
        return tl_in_count(step) == 1 ? tl_out_forward(ctx, step, 0, 0) : arithmetic(ctx, step);
    }
    tl_tensor **total = tl_temp(step);
    TL_TRY(combine_inputs(ctx, step, total));
    return tl_out_as(ctx, step, 0, *total, tl_in(step, 0)->dtype);
}

static tl_status mean(tl_context *ctx, tl_step *step) {
    tl_tensor **total = tl_temp(step);
    const tl_tensor *count = NULL;
    TL_TRY(combine_inputs(ctx, step, total));
    TL_TRY(tl_temp_scalar(ctx, step, (*total)->dtype, (double)tl_in_count(step), &count));
    TL_TRY(tl_binary(ctx, TL_BINARY_DIVIDE, *total, count, total));
    return tl_out_as(ctx, step, 0, *total, tl_in(step, 0)->dtype);
}

/* A dtype that holds both of Pow's operands. `only` is the exponent if there is just one. */
static tl_dtype power_dtype(tl_dtype base, tl_dtype exponent, double only) {
    if (base == exponent) {
        return base;
    }
    if (!tl_is_float(base) && !tl_is_float(exponent)) {
        return TL_I64;
    }
    const bool fits_f32 = exponent == TL_F32 || tl_is_narrow(exponent) ||
                          (fabs(only) < 0x1p24 && (float)only == only);
    return tl_compute_dtype(base) == TL_F32 && fits_f32 ? TL_F32 : TL_F64;
}

static tl_status power(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *exponent = tl_in(step, 1);
    const tl_dtype dtype = x->dtype;
    double only = NAN;
    if (tl_count(exponent) == 1 && exponent->rank <= x->rank) {
        TL_TRY(tl_in_float(ctx, step, 1, &only));
    }
    if (only == 2) {
        return tl_binary(ctx, TL_BINARY_MULTIPLY, x, x, tl_out_over(step, 0, 0));
    }
    tl_tensor **y = tl_temp(step);
    if (only == 3 && !tl_is_narrow(dtype)) {
        TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, x, x, y));
        TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, *y, x, y));
    } else {
        const tl_dtype work = power_dtype(dtype, exponent->dtype, only);
        TL_TRY(tl_temp_as(ctx, step, &x, work, TL_LAYOUT_ANY));
        TL_TRY(tl_temp_as(ctx, step, &exponent, work, TL_LAYOUT_ANY));
        TL_TRY(tl_binary(ctx, TL_BINARY_POWER, x, exponent, y));
    }
    return tl_out_as(ctx, step, 0, *y, dtype);
}

static tl_status where(tl_context *ctx, tl_step *step) {
    return tl_where(ctx, tl_in(step, 0), tl_in(step, 1), tl_in(step, 2), tl_out_over_any(step));
}

static tl_status clip_by_attributes(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0), *low = NULL, *high = NULL;
    TL_TRY(tl_check_dtype(ctx, "input", x->dtype, TL_FLOATS));
    TL_TRY(tl_temp_scalar(ctx, step, x->dtype, tl_attr_float(step, "min", -FLT_MAX), &low));
    TL_TRY(tl_temp_scalar(ctx, step, x->dtype, tl_attr_float(step, "max", FLT_MAX), &high));
    return tl_clamp(ctx, x, low, high, tl_out_over(step, 0, 0));
}

static tl_status clip(tl_context *ctx, tl_step *step) {
    const bool has_low = tl_has_in(step, 1), has_high = tl_has_in(step, 2);
    if (!has_low && !has_high) {
        return tl_out_forward(ctx, step, 0, 0);
    }
    tl_tensor low, high;
    TL_TRY(has_low ? tl_in_scalar(ctx, step, 1, "min", &low) : TL_OK);
    TL_TRY(has_high ? tl_in_scalar(ctx, step, 2, "max", &high) : TL_OK);
    return tl_clamp(ctx, tl_in(step, 0), has_low ? &low : NULL, has_high ? &high : NULL,
                    tl_out_over(step, 0, 0));
}

/* Cast and CastLike. Their other attributes concern only 8-bit floats. */
static tl_status cast(tl_context *ctx, tl_step *step) {
    const tl_tensor *x = tl_in(step, 0);
    const tl_dtype to = tl_has_in(step, 1) ? tl_in(step, 1)->dtype : tl_attr_dtype(step, "to", 0);
    return to == x->dtype ? tl_out_forward(ctx, step, 0, 0) : tl_cast(ctx, x, to, tl_out(step, 0));
}

static tl_status bit_cast(tl_context *ctx, tl_step *step) {
    tl_tensor view = *tl_in(step, 0);
    const tl_dtype to = tl_attr_dtype(step, "to", 0);
    TL_REQUIRE(ctx, tl_element_size(to) == tl_element_size(view.dtype), TL_ERR_DTYPE,
               "%s and %s differ in width", tl_dtype_name(view.dtype), tl_dtype_name(to));
    view.dtype = to;
    return tl_out_view(ctx, step, 0, &view);
}

#define UNARY(name, function, op) TL_OPERATOR(name, function, 1, 1, .code = TL_UNARY_##op)
#define BINARY(name, function, op) TL_OPERATOR(name, function, 2, 2, .code = TL_BINARY_##op)
#define VARIADIC(name, function, op) TL_OPERATOR(name, function, 1, TL_MANY, .code = TL_BINARY_##op)

const tl_operator tl_elementwise_operators[] = {
    UNARY("Abs", unary, ABS),
    UNARY("Ceil", unary, CEIL),
    UNARY("Cos", unary, COS),
    UNARY("Erf", error_function, ERF),
    UNARY("Exp", unary, EXP),
    UNARY("Floor", unary, FLOOR),
    UNARY("HardSwish", unary, HARD_SWISH),
    UNARY("IsNaN", predicate, IS_NAN),
    UNARY("Log", unary, LOG),
    UNARY("Neg", unary, NEGATE),
    UNARY("Not", predicate, NOT),
    UNARY("Reciprocal", unary, RECIPROCAL),
    UNARY("Relu", unary, RELU),
    UNARY("Round", unary, ROUND),
    UNARY("Sigmoid", unary, SIGMOID),
    UNARY("Sin", unary, SIN),
    UNARY("Sqrt", unary, SQRT),
    UNARY("Tanh", unary, TANH),
    TL_OPERATOR("Gelu", gelu, 1, 1, .attributes = "approximate:s=none|tanh"),
    TL_OPERATOR("LeakyRelu", leaky_relu, 1, 1, .attributes = "alpha:f"),
    TL_OPERATOR("IsInf", is_infinite, 1, 1, .attributes = "detect_negative:i detect_positive:i"),
    BINARY("Add", arithmetic, ADD),
    BINARY("Sub", arithmetic, SUBTRACT),
    BINARY("Mul", arithmetic, MULTIPLY),
    BINARY("Div", arithmetic, DIVIDE),
    BINARY("And", comparison, AND),
    BINARY("Or", comparison, OR),
    BINARY("Xor", comparison, XOR),
    BINARY("Equal", comparison, EQUAL),
    BINARY("Greater", comparison, GREATER),
    BINARY("GreaterOrEqual", comparison, GREATER_EQUAL),
    BINARY("Less", comparison, LESS),
    BINARY("LessOrEqual", comparison, LESS_EQUAL),
    VARIADIC("Max", variadic, MAX),
    VARIADIC("Min", variadic, MIN),
    VARIADIC("Sum", variadic, ADD),
    VARIADIC("Mean", mean, ADD),
    TL_OPERATOR("Pow", power, 2, 2),
    TL_OPERATOR("Where", where, 3, 3),
    TL_OPERATOR("Clip", clip_by_attributes, 1, 1, .until = 10, .attributes = "min:f max:f"),
    TL_OPERATOR("Clip", clip, 1, 3, .since = 11),
    TL_OPERATOR("Cast", cast, 1, 1, .attributes = "to:d! saturate:i round_mode:s"),
    TL_OPERATOR("CastLike", cast, 2, 2, .attributes = "saturate:i round_mode:s"),
    TL_OPERATOR("BitCast", bit_cast, 1, 1, .attributes = "to:d!"),
    {0},
};
