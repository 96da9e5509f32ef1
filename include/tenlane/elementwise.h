/* Elementwise operations, with broadcasting. */
#ifndef TENLANE_ELEMENTWISE_H
#define TENLANE_ELEMENTWISE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * An operation of `tl_unary`. It takes the floating dtypes, and others where its comment says so.
 */
typedef uint32_t tl_unary_op;

/** `-x`. Integers too, wrapping. */
#define TL_UNARY_NEGATE 1
/** The absolute value. Integers too, wrapping. */
#define TL_UNARY_ABS 2
/** -1, 0 or 1, and 0 for NaN. Integers too. */
#define TL_UNARY_SIGN 3
/** Rounds down. Integers too. */
#define TL_UNARY_FLOOR 4
/** Rounds up. Integers too. */
#define TL_UNARY_CEIL 5
/** Rounds to the nearest whole number, ties to even. Integers too. */
#define TL_UNARY_ROUND 6
/** `1 / x`. */
#define TL_UNARY_RECIPROCAL 7
/** The square root. */
#define TL_UNARY_SQRT 8
/** `1 / sqrt(x)`. */
#define TL_UNARY_RSQRT 9
/** `e` to the power `x`. */
#define TL_UNARY_EXP 10
/** The natural logarithm. */
#define TL_UNARY_LOG 11
/** The sine of an angle in radians. */
#define TL_UNARY_SIN 12
/** The cosine of an angle in radians. */
#define TL_UNARY_COS 13
/** The error function. */
#define TL_UNARY_ERF 14
/** The hyperbolic tangent. */
#define TL_UNARY_TANH 15
/** `1 / (1 + exp(-x))`. */
#define TL_UNARY_SIGMOID 16
/** `log(1 + exp(x))`, and `x` itself above 20. */
#define TL_UNARY_SOFTPLUS 17
/** `max(x, 0)`, keeping NaN. Integers too. */
#define TL_UNARY_RELU 18
/** `min(max(x, 0), 6)`, keeping NaN. Integers too. */
#define TL_UNARY_RELU6 19
/** GELU: `x * (1 + erf(x / sqrt(2))) / 2`. */
#define TL_UNARY_GELU 20
/** GELU's tanh approximation: `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3))) / 2`. */
#define TL_UNARY_GELU_TANH 21
/** SiLU, or swish: `x * sigmoid(x)`. */
#define TL_UNARY_SILU 22
/** `relu6(x + 3) / 6`. */
#define TL_UNARY_HARD_SIGMOID 23
/** `x * relu6(x + 3) / 6`. */
#define TL_UNARY_HARD_SWISH 24
/** Whether `x` is NaN. Takes every dtype and gives bool. */
#define TL_UNARY_IS_NAN 25
/** `torch.logical_not`: whether `x` is zero. Takes every dtype and gives bool. */
#define TL_UNARY_NOT 26

/**
 * An operation of `tl_binary`. It takes the floating and integer dtypes, and bool where its comment
 * says so. Integer arithmetic wraps.
 */
typedef uint32_t tl_binary_op;

/** `a + b`. */
#define TL_BINARY_ADD 1
/** `a - b`. */
#define TL_BINARY_SUBTRACT 2
/** `a * b`. */
#define TL_BINARY_MULTIPLY 3
/** `a / b`. An integer quotient is rounded towards zero. */
#define TL_BINARY_DIVIDE 4
/** `a / b` rounded down, as Python's `//`. */
#define TL_BINARY_FLOOR_DIVIDE 5
/** The remainder of `TL_BINARY_FLOOR_DIVIDE`, which has the sign of `b`, as Python's `%`. */
#define TL_BINARY_REMAINDER 6
/** `a` to the power `b`. A negative power of an integer other than 1 and -1 is 0. */
#define TL_BINARY_POWER 7
/** `torch.minimum`: the smaller, or NaN if either is. Bool too. */
#define TL_BINARY_MIN 8
/** `torch.maximum`: the larger, or NaN if either is. Bool too. */
#define TL_BINARY_MAX 9
/** `a == b`. Takes every dtype and gives bool. */
#define TL_BINARY_EQUAL 10
/** `a != b`, which is true for NaN. Takes every dtype and gives bool. */
#define TL_BINARY_NOT_EQUAL 11
/** `a < b`. Takes every dtype and gives bool. */
#define TL_BINARY_LESS 12
/** `a <= b`. Takes every dtype and gives bool. */
#define TL_BINARY_LESS_EQUAL 13
/** `a > b`. Takes every dtype and gives bool. */
#define TL_BINARY_GREATER 14
/** `a >= b`. Takes every dtype and gives bool. */
#define TL_BINARY_GREATER_EQUAL 15
/** `torch.logical_and`: whether both are nonzero. Takes every dtype and gives bool. */
#define TL_BINARY_AND 16
/** `torch.logical_or`: whether either is nonzero. Takes every dtype and gives bool. */
#define TL_BINARY_OR 17
/** `torch.logical_xor`: whether exactly one is nonzero. Takes every dtype and gives bool. */
#define TL_BINARY_XOR 18

/** Applies `op` to each element. A new result keeps the layout of `x`. */
tl_status tl_unary(tl_context *ctx, tl_unary_op op, const tl_tensor *x, tl_tensor **result);

/**
 * Applies `op` to each pair of elements of `a` and `b`, which share a dtype and are broadcast
 * together. Integer division by zero is `TL_ERR_ARGUMENT`.
 *
 * A scalar is a tensor of rank 0. If the other operand is an f16 or bf16 tensor, the scalar may be
 * f32, and only the result is then rounded to that tensor's dtype. As in PyTorch, a comparison
 * rounds the scalar first, so that an f16 0.1 equals 0.1, but never to zero or infinity.
 */
tl_status tl_binary(tl_context *ctx, tl_binary_op op, const tl_tensor *a, const tl_tensor *b,
                    tl_tensor **result);

/**
 * `torch.where`: takes `a` where the bool `condition` is true, and `b` elsewhere. All three are
 * broadcast together. `a` and `b` share a dtype, which may be any.
 */
tl_status tl_where(tl_context *ctx, const tl_tensor *condition, const tl_tensor *a,
                   const tl_tensor *b, tl_tensor **result);

/**
 * `min(max(x, low), high)`, or NaN if any of them is. All three share a floating or integer dtype
 * and are broadcast together. One of the bounds may be NULL.
 */
tl_status tl_clamp(tl_context *ctx, const tl_tensor *x, const tl_tensor *low, const tl_tensor *high,
                   tl_tensor **result);

/** `x` where it is positive, and `x * slope` elsewhere, for the floating dtypes. */
tl_status tl_leaky_relu(tl_context *ctx, const tl_tensor *x, double slope, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
