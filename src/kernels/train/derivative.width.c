/* The backward kernels of elementwise operations and reductions. In each expression `a` is the
 * result's gradient, and `b` and `c` are the saved values. */
#include "kernels/train/derivative.h"

#include "kernels/simd/loop.h"
#include "kernels/simd/power.h"

#define OF_ONE(name, expression) VECTOR_KERNEL(name, vreal, 2, expression)
#define OF_TWO(name, expression) VECTOR_KERNEL(name, vreal, 3, expression)

/* Unlike a product with 0 or 1, it stops an infinite or NaN gradient too. */
TL_INLINE vreal v_only_where(vint mask, vreal gradient) {
    return (vreal)(mask & (vint)gradient);
}

/* The derivative of x * sigmoid(gate), where the two have the same sign. The gate's derivative is
 * `linear + cubic * x^2`. Each factor of x is applied to a term that has already decayed, so that a
 * large x does not overflow. */
TL_INLINE vreal v_gated_slope(vreal x, vreal gate, real linear, real cubic) {
    vreal e = v_exp_negative(v_minus_abs(gate)), inverse = 1 / (1 + e), small = e * inverse;
    vreal sigmoid = v_select_less(x, v_zero(), small, inverse), bell = x * small * inverse;
    vreal slope = v_fma(bell, v_splat(linear), sigmoid);
    return cubic == 0 ? slope : v_fma(bell * x, x * cubic, slope);
}

TL_INLINE vreal v_gelu_tanh_slope(vreal x) {
    const double linear = 1.59576912160573071176, cubic = linear * 0.044715; /* 2 sqrt(2 / pi) */
    vreal gate = x * v_fma(x * x, v_splat((real)cubic), v_splat((real)linear));
    return v_gated_slope(x, gate, (real)linear, (real)(3 * cubic));
}

/* The normal distribution function plus x times the density. At -|x| both are multiples of
 * exp(-x^2 / 2), and the slopes at x and -x add up to 1. */
TL_INLINE vreal v_gelu_slope(vreal x) {
    const real density_at_zero = (real)0.39894228040143267794;
    vreal near = v_min(v_splat(TAIL_LIMIT), v_abs(x));
    vreal ratio = v_polynomial(near, TAIL_NUMERATOR) / v_polynomial(near, TAIL_DENOMINATOR);
    vreal left = v_exp_negative(near * near * (real)-0.5) *
                 v_fma(v_abs(x), v_splat(-density_at_zero), ratio);
    return v_select_less(v_zero(), x, 1 - left, left);
}

OF_ONE(relu, v_only_where(~(b <= 0), a))
OF_ONE(relu6, v_only_where((b > 0) & (b < 6), a))
OF_ONE(gelu, (a * v_gelu_slope(b)))
OF_ONE(gelu_tanh, (a * v_gelu_tanh_slope(b)))
OF_ONE(silu, (a * v_gated_slope(b, b, 1, 0)))
OF_ONE(hyperbolic_tangent, (a * v_fma(-b, b, v_splat(1))))
OF_ONE(sigmoid, (a * (1 - b) * b))
OF_ONE(hard_sigmoid, v_only_where(v_abs(b) < 3, a / 6))
OF_ONE(hard_swish, v_only_where(~(b <= -3), v_select(b >= 3, a, (a * (b / 3 + (real)0.5)))))

MAP_KERNEL(leaky_relu) {
    real slope = (real)(*(const double *)parameters);
    MAP_VECTORS(vreal, 2, v_select(b > 0, a, (slope * a)));
}

OF_ONE(absolute, (a * (v_one_where(b > 0) - v_one_where(b < 0))))
OF_ONE(reciprocal, (-a * (b * b)))
OF_ONE(square_root, a / (2 * b))
OF_ONE(reciprocal_root, (real)-0.5 * a * (b * b * b))
OF_ONE(exponential, (a * b))
OF_ONE(logarithm, a / b)
OF_ONE(sine, (a * v_cos(b)))
OF_ONE(cosine, (a * -v_sin(b)))
OF_ONE(error_function, (real)1.12837916709551257390 * v_exp_negative(-b * b) * a) /* 2 / sqrt(pi) */
OF_ONE(softplus, v_select(b > (real)SOFTPLUS_THRESHOLD, a, (a * v_sigmoid(b))))

/* x to the power y - 1. The derivative of a square, which is the usual case, needs no pow. */
TL_INLINE vreal v_lower_power(vreal x, vreal y) {
    return v_any(y != 2) ? v_select(y == 2, x, v_pow(x, y - 1)) : x;
}

OF_TWO(divisor, (-a * (b / c)))
OF_TWO(base, v_only_where(c != 0, (a * (c * v_lower_power(b, c)))))
/* A power of 0 is at most 1 exactly when the exponent is not negative. */
OF_TWO(exponent, (a * v_only_where(~((b == 0) & (v_abs(c) <= 1)), (c * v_log(b)))))
OF_TWO(larger, v_only_where(~(b < c), v_select(b == c, a / 2, a)))

enum { CLAMPED, LOW, HIGH };

/* Where the bounds cross, the result is the high one. */
TL_INLINE void clamp(int operand, size_t count, void *const *operands, const bool *no_high) {
    const vint unbounded = (vint){0} - (integer)*no_high;
    for (size_t i = 0; i < count; i += LANES) {
        const vreal gradient = v_load_up_to((const real *)operands[1] + i, count - i);
        const vreal x = v_load_up_to((const real *)operands[2] + i, count - i);
        const vreal low = v_load_up_to((const real *)operands[3] + i, count - i);
        const vreal high = v_load_up_to((const real *)operands[4] + i, count - i);
        const vint chosen = operand == CLAMPED ? (x >= low) & (x <= high)
                            : operand == LOW   ? (x < low) & ((low < high) | unbounded)
                                               : (x > high) | (high < low);
        v_store_up_to((real *)operands[0] + i, v_only_where(chosen, gradient), count - i);
    }
}

MAP_KERNEL(clamped) {
    clamp(CLAMPED, count, operands, parameters);
}

MAP_KERNEL(low_bound) {
    clamp(LOW, count, operands, parameters);
}

MAP_KERNEL(high_bound) {
    clamp(HIGH, count, operands, parameters);
}

OF_TWO(l2_norm, (a * v_only_where(c != 0, b / c)))
OF_TWO(log_sum_exp, (a * v_exp(b - c)))
OF_TWO(product, (a * (c / b)))
OF_ONE(deviation, v_only_where(b != 0, a / (2 * b)))
OF_ONE(matches, v_one_where(a == b))

MAP_KERNEL(variance) {
    real factor = (real)(*(const double *)parameters);
    MAP_VECTORS(vreal, 3, (factor * a * (b - v_only_where(v_is_finite(c), c))));
}

/* The product of the elements before each, times that of the elements after it. */
static void product_of_others(const tl_rows *rows, const void *unused) {
    (void)unused;
    for (size_t row = 0; row < rows->count; row++) {
        real *others = tl_row(rows, 0, row);
        const real gradient = *(const real *)tl_row(rows, 1, row), *x = tl_row(rows, 2, row);
        double before = 1, after = 1;
        for (size_t i = 0; i < rows->length; i++) {
            others[i] = (real)before;
            before *= x[i];
        }
        for (size_t i = rows->length; i-- > 0;) {
            others[i] = gradient * (real)(others[i] * after);
            after *= x[i];
        }
    }
}

TL_DEFINE_BY_WIDTH(tl_derivative_kernels) = {
    .activation[TL_ACTIVATION_RELU] = relu,
    .activation[TL_ACTIVATION_RELU6] = relu6,
    .activation[TL_ACTIVATION_LEAKY_RELU] = leaky_relu,
    .activation[TL_ACTIVATION_GELU] = gelu,
    .activation[TL_ACTIVATION_GELU_TANH] = gelu_tanh,
    .activation[TL_ACTIVATION_SILU] = silu,
    .activation[TL_ACTIVATION_TANH] = hyperbolic_tangent,
    .activation[TL_ACTIVATION_SIGMOID] = sigmoid,
    .activation[TL_ACTIVATION_HARD_SIGMOID] = hard_sigmoid,
    .activation[TL_ACTIVATION_HARD_SWISH] = hard_swish,
    .unary[TL_UNARY_ABS] = absolute,
    .unary[TL_UNARY_RECIPROCAL] = reciprocal,
    .unary[TL_UNARY_SQRT] = square_root,
    .unary[TL_UNARY_RSQRT] = reciprocal_root,
    .unary[TL_UNARY_EXP] = exponential,
    .unary[TL_UNARY_LOG] = logarithm,
    .unary[TL_UNARY_SIN] = sine,
    .unary[TL_UNARY_COS] = cosine,
    .unary[TL_UNARY_ERF] = error_function,
    .unary[TL_UNARY_SOFTPLUS] = softplus,
    .divisor = divisor,
    .base = base,
    .exponent = exponent,
    .larger = larger,
    .clamp = {clamped, low_bound, high_bound},
    .l2_norm = l2_norm,
    .log_sum_exp = log_sum_exp,
    .product = product,
    .variance = variance,
    .deviation = deviation,
    .matches = matches,
    .product_of_others = product_of_others,
};
