/* The elementwise kernels that only models need. The polynomials here are Taylor series. */
#include "kernels/runner/functions.h"

#include "kernels/runner/half_pi.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/power.h"

#define PI 3.14159265358979323846

static const real ATAN_REST[] = {
    -1 / 3.,  1 / 5.,  -1 / 7.,  1 / 9.,  -1 / 11., 1 / 13., -1 / 15., 1 / 17., -1 / 19., 1 / 21.,
    -1 / 23., 1 / 25., -1 / 27., 1 / 29., -1 / 31., 1 / 33., -1 / 35., 1 / 37., -1 / 39.};
static const real SINH_REST[] = {
    1 / 6.,        1 / 120.,        1 / 5040.,          1 / 362880.,
    1 / 39916800., 1 / 6227020800., 1 / 1307674368000., 1 / 355687428096000.};
enum { ATAN_TERMS = TL_WIDTH == 64 ? 19 : 8, SINH_TERMS = TL_WIDTH == 64 ? 8 : 5 };

/* Past this, 1 is lost in a sum with x, and x * x is still finite. */
#define DWARFS_ONE BY_WIDTH(0x1p26, 0x1p55)

TL_INLINE vreal v_tan(vreal x) {
    vreal magnitude = v_abs(x), r = magnitude;
    vreal sum = v_fma(magnitude, v_splat((real)(2 / PI)), v_splat(ROUNDER));
    TL_UNROLL
    for (size_t i = 0; i < sizeof HALF_PI_PARTS / sizeof(real); i++) {
        r = v_fma(sum - ROUNDER, v_splat(-HALF_PI_PARTS[i]), r);
    }
    vint odd = -((vint)sum & 1), large = (magnitude > SINE_LIMIT) & v_is_finite(x);
    if (__builtin_expect(v_any(large), 0)) {
        for (size_t lane = 0; lane < LANES; lane++) {
            if (large[lane]) {
                bool is_odd;
                r[lane] = (real)tl_reduce_by_half_pi(magnitude[lane], &is_odd);
                odd[lane] = -(integer)is_odd;
            }
        }
    }
    vreal z = r * r;
    vreal sine = v_fma(r * z, v_polynomial(z, SIN_REST), r);
    vreal cosine = v_fma(z, v_polynomial(z, COS_REST), v_splat(1));
    return v_select(odd, -cosine, sine) / v_select(odd, sine, cosine) * v_copy_sign(v_splat(1), x);
}

/* atan2(y, x) where neither is negative. The point is first turned by a multiple of pi / 4, which
 * brings it within pi / 8 of the x axis. */
TL_INLINE vreal v_angle(vreal y, vreal x) {
    vint steep = y > x * (real)(SQRT2 + 1), diagonal = y > x * (real)(SQRT2 - 1);
    vreal t = v_select(steep, -x, v_select(diagonal, y - x, y)) /
              v_select(steep, y, v_select(diagonal, y + x, x));
    vreal z = t * t, rest = v_fma(t * z, v_horner(z, ATAN_REST, ATAN_TERMS, 1, 1), t);
    return v_fma(v_one_where(steep) + v_one_where(diagonal), v_splat((real)(PI / 4)), rest);
}

/* sqrt(1 - x^2), with no cancellation near 1. */
TL_INLINE vreal v_other_leg(vreal x) {
    return v_sqrt((1 - x) * (1 + x));
}

TL_INLINE vreal v_acos(vreal x) {
    vreal acute = v_angle(v_other_leg(x), v_abs(x));
    return v_select(x < 0, (real)PI - acute, acute);
}

/* exp(|x|) / 2, which is finite for a little longer than exp(|x|). */
TL_INLINE vreal v_half_exp(vreal x) {
    exp_argument argument =
        v_exp_argument(v_min(v_splat(EXP_LIMIT), v_abs(x)), 2 * EXPONENT_BIAS - 1);
    return v_scale(v_exp_reduced(argument.r, 1), argument.exponent);
}

TL_INLINE vreal v_sinh(vreal x) {
    vreal half = v_half_exp(x), z = x * x;
    vreal near_zero = v_fma(x * z, v_horner(z, SINH_REST, SINH_TERMS, 1, 1), x);
    return v_copy_sign(v_select(z < 1, near_zero, half - (real)0.25 / half), x);
}

TL_INLINE vreal v_cosh(vreal x) {
    vreal half = v_half_exp(x);
    return half + (real)0.25 / half;
}

TL_INLINE vreal v_expm1(vreal x) {
    exp_argument argument = v_exp_argument(v_clamp(x, -TANH_LIMIT, EXP_LIMIT), 2 * EXPONENT_BIAS);
    vreal r = argument.r, e = v_fma(r * r, v_polynomial(r, EXP_REST), r);
    vreal power = v_from_exponent(argument.exponent - EXPONENT_BIAS);
    return v_select(x > TANH_LIMIT, v_scale(e + 1, argument.exponent), v_fma(power, e, power - 1));
}

/* log(1 + x) for x >= 0. The second term makes up for the rounding of the sum. */
TL_INLINE vreal v_log1p(vreal x) {
    vreal sum = 1 + x;
    return v_log(sum) + v_select(x < DWARFS_ONE, (x - (sum - 1)) / sum, v_zero());
}

/* log(1 + excess), which for a large x is log(2x). */
TL_INLINE vreal v_area(vreal x, vreal excess) {
    vint large = x > DWARFS_ONE;
    return v_fma(v_one_where(large), v_splat((real)LN2), v_log1p(v_select(large, x, excess)));
}

TL_INLINE vreal v_asinh(vreal x) {
    vreal z = x * x;
    return v_copy_sign(v_area(v_abs(x), v_abs(x) + z / (1 + v_sqrt(1 + z))), x);
}

TL_INLINE vreal v_acosh(vreal x) {
    vreal t = (vreal)((vint)(x - 1) | (x < 1)); /* an all-ones mask is a NaN */
    return v_area(x, t + v_sqrt(t * (x + 1)));
}

TL_INLINE vreal v_atanh(vreal x) {
    vreal magnitude = (vreal)((vint)v_abs(x) | (v_abs(x) > 1));
    return v_copy_sign(v_log1p(2 * magnitude / (1 - magnitude)) / 2, x);
}

/* tanh(log(1 + e)) is n / (n + 2), with n = e (e + 2). */
TL_INLINE vreal v_mish(vreal x) {
    vreal e = v_exp(v_min(v_splat(TANH_LIMIT), x)), n = e * (e + 2);
    return x * (n / (n + 2));
}

TL_INLINE vint v_shifted(vuint shifted, vuint distance) {
    return (vint)shifted & (distance < TL_WIDTH);
}

#define FLOATS(name, inputs, expression)                                           \
    MAP_KERNEL(name##_floats) {                                                    \
        const double *given = parameters;                                          \
        __attribute__((unused)) const real p = (real)given[0], q = (real)given[1], \
                                           r = (real)given[2];                     \
        MAP_VECTORS(vreal, inputs, expression);                                    \
    }
#define INTEGERS(name, inputs, expression) VECTOR_KERNEL(name##_integers, vuint, inputs, expression)

FLOATS(tan, 1, v_tan(a))
FLOATS(asin, 1, v_copy_sign(v_angle(v_abs(a), v_other_leg(a)), a))
FLOATS(acos, 1, v_acos(a))
FLOATS(atan, 1, v_copy_sign(v_angle(v_abs(a), v_splat(1)), a))
FLOATS(sinh, 1, v_sinh(a))
FLOATS(cosh, 1, v_cosh(a))
FLOATS(asinh, 1, v_asinh(a))
FLOATS(acosh, 1, v_acosh(a))
FLOATS(atanh, 1, v_atanh(a))
FLOATS(softplus, 1, v_max(v_zero(), a) + v_log1p(v_exp_negative(v_minus_abs(a))))
FLOATS(softsign, 1, a / (1 + v_abs(a)))
FLOATS(mish, 1, v_mish(a))
FLOATS(swish, 1, (a * v_sigmoid(p * a)))
FLOATS(elu, 1, (q * v_select(a > 0, a, (p * v_expm1(a / r)))))
FLOATS(hard_sigmoid, 1, v_clamp((p * a) + q, 0, 1))
FLOATS(thresholded_relu, 1, v_select(a > p, a, v_zero()))
FLOATS(shrink, 1, v_select(a < -p, a + q, v_select(a > p, a - q, v_zero())))
FLOATS(sign, 1, v_select(v_abs(a) > 0, v_copy_sign(v_splat(1), a), v_abs(a)))
FLOATS(prelu, 2, v_select(a < 0, (a * b), a))
FLOATS(fmod, 2, v_fmod(a, b))

INTEGERS(prelu, 2, v_select_int((vint)a < 0, (vint)(a *b), (vint)a))
INTEGERS(not, 1, ~a)
INTEGERS(and, 2, (a & b))
INTEGERS(or, 2, a | b)
INTEGERS(xor, 2, a ^ b)
INTEGERS(shift_left, 2, v_shifted(a << b % TL_WIDTH, b))
INTEGERS(shift_right, 2, v_shifted(a >> b % TL_WIDTH, b))

TL_DEFINE_BY_WIDTH(tl_function_kernels) = {{
    [TL_FUNCTION_TAN] = {tan_floats, NULL},
    [TL_FUNCTION_ASIN] = {asin_floats, NULL},
    [TL_FUNCTION_ACOS] = {acos_floats, NULL},
    [TL_FUNCTION_ATAN] = {atan_floats, NULL},
    [TL_FUNCTION_SINH] = {sinh_floats, NULL},
    [TL_FUNCTION_COSH] = {cosh_floats, NULL},
    [TL_FUNCTION_ASINH] = {asinh_floats, NULL},
    [TL_FUNCTION_ACOSH] = {acosh_floats, NULL},
    [TL_FUNCTION_ATANH] = {atanh_floats, NULL},
    [TL_FUNCTION_SOFTPLUS] = {softplus_floats, NULL},
    [TL_FUNCTION_SOFTSIGN] = {softsign_floats, NULL},
    [TL_FUNCTION_MISH] = {mish_floats, NULL},
    [TL_FUNCTION_SWISH] = {swish_floats, NULL},
    [TL_FUNCTION_ELU] = {elu_floats, NULL},
    [TL_FUNCTION_HARD_SIGMOID] = {hard_sigmoid_floats, NULL},
    [TL_FUNCTION_THRESHOLDED_RELU] = {thresholded_relu_floats, NULL},
    [TL_FUNCTION_SHRINK] = {shrink_floats, NULL},
    [TL_FUNCTION_SIGN] = {sign_floats, NULL},
    [TL_FUNCTION_BITWISE_NOT] = {NULL, not_integers},
    [TL_FUNCTION_PRELU] = {prelu_floats, prelu_integers},
    [TL_FUNCTION_FMOD] = {fmod_floats, NULL},
    [TL_FUNCTION_BITWISE_AND] = {NULL, and_integers},
    [TL_FUNCTION_BITWISE_OR] = {NULL, or_integers},
    [TL_FUNCTION_BITWISE_XOR] = {NULL, xor_integers},
    [TL_FUNCTION_SHIFT_LEFT] = {NULL, shift_left_integers},
    [TL_FUNCTION_SHIFT_RIGHT] = {NULL, shift_right_integers},
}};
