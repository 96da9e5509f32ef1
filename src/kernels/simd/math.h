/* Vectorised exp, log, erf, sin, cos and activation functions, for f32 and f64. They propagate NaN
 * and do not flush subnormal results, and no lane's result depends on another lane.
 * docs/accuracy.md gives their errors. */
#ifndef TL_KERNELS_SIMD_MATH_H
#define TL_KERNELS_SIMD_MATH_H

#include "kernels/simd/coefficients.h"

#include <float.h>
#include <math.h>

/* The C library's float or double function, to match `real`. */
#define LIBM(name) _Generic((real)0, float : name##f, double : (name))
#define BY_WIDTH(for_32, for_64) ((real)(TL_WIDTH == 64 ? (for_64) : (for_32)))

enum {
    FRACTION_BITS = TL_WIDTH == 64 ? 52 : 23,
    EXPONENT_BIAS = TL_WIDTH == 64 ? 1023 : 127,
};

/* The magic number for rounding: adding it rounds a value to an integer, which is then in the low
 * bits of the sum. */
#define ROUNDER BY_WIDTH(0x1.8p23, 0x1.8p52)
#define REAL_INFINITY ((real)__builtin_inf())
#define REAL_MIN BY_WIDTH(FLT_MIN, DBL_MIN) /* the smallest positive normal number */
#define REAL_MAX BY_WIDTH(FLT_MAX, DBL_MAX)
#define LN2 0.69314718055994530942
#define SQRT2 1.41421356237309504880

/* Evaluates a polynomial with each coefficient times `scale`, which is free if that is constant. */
#define v_scaled_polynomial(x, coefficients, scale) \
    v_horner(x, coefficients, sizeof(coefficients) / sizeof(real), scale, 1)
#define v_polynomial(x, coefficients) v_scaled_polynomial(x, coefficients, 1)

/* Horner's rule at `x * unit`. `unit` is a constant power of two, folded into the coefficients. */
TL_INLINE vreal v_horner(vreal x, const real *coefficients, size_t count, real scale, real unit) {
    TL_UNROLL
    for (size_t i = 1; i < count; i++) {
        scale *= unit;
    }
    vreal sum = v_splat(coefficients[count - 1] * scale);
    TL_UNROLL
    for (size_t i = count - 1; i > 0; i--) {
        scale /= unit;
        sum = v_fma(sum, x, v_splat(coefficients[i - 1] * scale));
    }
    return sum;
}

TL_INLINE vreal v_minus_abs(vreal x) {
    return (vreal)((vint)x | (vint)v_splat((real)-0.0));
}

TL_INLINE vint v_is_finite(vreal x) {
    return v_abs(x) < REAL_INFINITY;
}

/* Propagates NaN. */
TL_INLINE vreal v_clamp(vreal x, real low, real high) {
    return v_min(v_splat(high), v_max(v_splat(low), x));
}

/* a * b - c without rounding the product, for a `c` that is close to a * b. */
TL_INLINE vreal v_product_minus(vreal a, vreal b, vreal c) {
#if TL_TARGET_ISA != TL_ISA_PORTABLE
    return v_fma(a, b, -c);
#else
    /* Dekker's product: split each factor in halves, whose products are exact. */
    const uinteger upper = ~(uinteger)0 << (FRACTION_BITS + 2) / 2;
    vreal a_high = (vreal)((vuint)a & upper), a_low = a - a_high;
    vreal b_high = (vreal)((vuint)b & upper), b_low = b - b_high;
    return a_high * b_high - c + a_high * b_low + a_low * b_high + a_low * b_low;
#endif
}

/* A power of two, from the biased exponent in the lowest bits of `bits`. */
TL_INLINE vreal v_from_exponent(vuint bits) {
    return (vreal)(bits << FRACTION_BITS);
}

/* The range reduction of exp: x = n ln 2 + r, with n an integer and |r| at most about ln 2 / 2. */
typedef struct exp_argument {
    vreal n;
    vreal r;
    vuint exponent; /* has n + bias in its lowest bits */
} exp_argument;

TL_INLINE exp_argument v_exp_argument(vreal x, int bias) {
    vreal rounder = v_splat(ROUNDER + (real)bias);
    vreal sum = v_fma(x, v_splat((real)(1 / LN2)), rounder);
    vreal n = sum - rounder;
    vreal r = v_fma(n, v_splat(-LN2_PARTS[1]), v_fma(n, v_splat(-LN2_PARTS[0]), x));
    return (exp_argument){n, r, (vuint)sum};
}

/* exp(r) * scale for a reduced argument. */
TL_INLINE vreal v_exp_reduced(vreal r, real scale) {
    vreal rest = v_scaled_polynomial(r, EXP_REST, scale);
    return v_fma(v_fma(rest, r, v_splat(scale)), r, v_splat(scale));
}

/* Beyond plus or minus this, exp overflows or underflows to zero. */
#define EXP_LIMIT BY_WIDTH(105, 750)

/* x * 2^n, as ldexp, where `exponent` holds n + 2 * EXPONENT_BIAS. Multiplying by two factors
 * reaches both overflow and the subnormals. */
TL_INLINE vreal v_scale(vreal x, vuint exponent) {
    vuint half = exponent >> 1;
    return x * v_from_exponent(half) * v_from_exponent(exponent - half);
}

TL_INLINE vreal v_exp(vreal x) {
    exp_argument argument = v_exp_argument(v_clamp(x, -EXP_LIMIT, EXP_LIMIT), 2 * EXPONENT_BIAS);
    return v_scale(v_exp_reduced(argument.r, 1), argument.exponent);
}

/* A number up to 1 as `power * rest`, where `power` is a power of two scaled up by 2^LIFT and
 * `rest` is scaled down by as much. Neither is subnormal, so another factor can be multiplied in
 * before the single rounding to a subnormal result. */
typedef struct lifted {
    vreal power, rest;
} lifted;

enum { LIFT = 80 };
#define UNLIFT ((real)0x1p-80)
/* At this argument the exponent field of `power` reaches zero, which makes the result 0. */
#define LIFTED_LOWEST ((real)(-(EXPONENT_BIAS + LIFT) * LN2))

TL_INLINE lifted v_exp_lifted(vreal x) {
    exp_argument argument = v_exp_argument(v_max(v_splat(LIFTED_LOWEST), x), EXPONENT_BIAS + LIFT);
    return (lifted){v_from_exponent(argument.exponent), v_exp_reduced(argument.r, UNLIFT)};
}

/* A cheaper v_exp, valid for x <= 0, minus infinity and NaN. */
TL_INLINE vreal v_exp_negative(vreal x) {
    lifted e = v_exp_lifted(x);
    return e.power * e.rest;
}

/* The range reduction of log: x = 2^k * m with sqrt(1/2) <= m < sqrt(2), for a finite x > 0. */
typedef struct log_argument {
    vreal k, m;
} log_argument;

TL_INLINE log_argument v_log_argument(vreal x) {
    vint subnormal = x < BY_WIDTH(0x1p-126, 0x1p-1022);
    vuint lowest = (vuint)v_splat((real)(SQRT2 / 2)), rounder = (vuint)v_splat(ROUNDER);
    vuint bits = (vuint)v_select(subnormal, x * (real)0x1p64, x) + ((vuint)v_splat(1) - lowest);
    vreal bias = v_select(subnormal, v_splat(ROUNDER + EXPONENT_BIAS + 64),
                          v_splat(ROUNDER + EXPONENT_BIAS));
    return (log_argument){(vreal)(bits >> FRACTION_BITS | rounder) - bias,
                          (vreal)((bits & (((uinteger)1 << FRACTION_BITS) - 1)) + lowest)};
}

/* log(2^k * (1 + f)), from log(1 + f) = 2 atanh(s) and 2s = f - s f. */
TL_INLINE vreal v_log_reduced(vreal k, vreal f) {
    vreal s = f / (2 + f), z = s * s;
    vreal rest = v_fma(s, v_fma(z, v_polynomial(z, LOG_REST), -f), k * LN2_PARTS[1]);
    return v_fma(k, v_splat(LN2_PARTS[0]), f + rest);
}

/* `logarithm` where x is finite and positive, and the special value of log(x) elsewhere. */
TL_INLINE vreal v_log_specials(vreal x, vreal logarithm) {
    /* An all-ones mask is a NaN. */
    vreal special = v_select(x == 0, v_splat(-REAL_INFINITY), (vreal)((vint)x | (x < 0)));
    return v_select((x > 0) & (x < REAL_INFINITY), logarithm, special);
}

TL_INLINE vreal v_log(vreal x) {
    log_argument argument = v_log_argument(x);
    return v_log_specials(x, v_log_reduced(argument.k, argument.m - 1));
}

/* tanh(x) rounds to 1 once 2|x| is past this. */
#define TANH_LIMIT BY_WIDTH(20, 40)

/* |tanh(x)| = |e / (e + 2)| with e = expm1(-2|x|), which stays accurate near 0. */
TL_INLINE vreal v_tanh(vreal x) {
    vreal twice = v_max(v_splat(-TANH_LIMIT), v_abs(x) * -2);
    exp_argument argument = v_exp_argument(twice, EXPONENT_BIAS);
    /* A one-part ln 2 is enough, since its error is multiplied by the shrinking power. */
    vreal r = v_fma(argument.n, v_splat((real)-LN2), twice);
    vreal power = v_from_exponent(argument.exponent), scaled = power * r;
    vreal e = v_fma(v_polynomial(r, EXP_REST), scaled * r, scaled) + (power - 1);
    return v_copy_sign(e / (e + 2), x);
}

TL_INLINE vreal v_sigmoid(vreal x) {
    vreal e = v_exp_negative(v_minus_abs(x));
    return v_select_less(x, v_zero(), e, v_splat(1)) / (1 + e);
}

/* x * sigmoid(gate), where `x` and `gate` have the same sign. */
TL_INLINE vreal v_gated(vreal x, vreal gate) {
    lifted e = v_exp_lifted(v_minus_abs(gate));
    return v_select_less(x, v_zero(), x * e.power * e.rest, x) / v_fma(e.power, e.rest, v_splat(1));
}

TL_INLINE vreal v_silu(vreal x) {
    return v_gated(x, x);
}

TL_INLINE vreal v_gelu_tanh(vreal x) {
    const double slope = 1.59576912160573071176; /* 2 sqrt(2 / pi) */
    return v_gated(x, x * v_fma(x * x, v_splat((real)(slope * 0.044715)), v_splat((real)slope)));
}

/* Above this, softplus(x) is x: PyTorch's default `threshold`. */
enum { SOFTPLUS_THRESHOLD = 20 };

/* max(x, 0) + log(1 + exp(-|x|)). */
TL_INLINE vreal v_softplus(vreal x) {
    vreal e = v_exp_negative(v_minus_abs(x));
    vint halved = e > (real)(SQRT2 - 1);
    vreal k = v_select(halved, v_splat(1), v_zero()), f = v_select(halved, (e - 1) / 2, e);
    return v_select(x > (real)SOFTPLUS_THRESHOLD, x, v_max(v_zero(), x) + v_log_reduced(k, f));
}

/* Past this, the normal distribution's tail underflows to 0 even when scaled by 2^LIFT. */
#define TAIL_LIMIT BY_WIDTH(16.94, 39.1)

/* The normal distribution's mass above a >= 0: exp(-a^2 / 2) times a rational function. */
TL_INLINE lifted v_normal_tail(vreal a) {
    a = v_min(v_splat(TAIL_LIMIT), a);
    vreal rounder = v_splat(ROUNDER + (real)(EXPONENT_BIAS + LIFT));
    vreal sum = v_fma(a * a, v_splat((real)(-0.5 / LN2)), rounder), n = sum - rounder;
    /* Rounding the square would cost a^2 / 2 ULP, so it is computed again exactly. `s` is -2 times
     * the reduced argument, and the coefficients are scaled to match. */
    vreal s = v_fma(n, v_splat(2 * LN2_PARTS[1]), v_product_minus(a, a, n * (-2 * LN2_PARTS[0])));
    vreal rest = v_horner(s, EXP_REST, sizeof EXP_REST / sizeof(real), UNLIFT / 4, (real)-0.5);
    vreal e = v_fma(v_fma(rest, s, v_splat(UNLIFT / -2)), s, v_splat(UNLIFT));
    vreal ratio = v_polynomial(a, TAIL_NUMERATOR) / v_polynomial(a, TAIL_DENOMINATOR);
    return (lifted){v_from_exponent((vuint)sum), e * ratio};
}

TL_INLINE vreal v_erf(vreal x) {
    vreal magnitude = v_abs(x);
    lifted tail = v_normal_tail(magnitude * (real)SQRT2);
    vreal near_zero = v_fma(magnitude, v_polynomial(x * x, ERF_REST), magnitude);
    return v_copy_sign(
        v_select(magnitude < 1, near_zero, v_fma(tail.power * -2, tail.rest, v_splat(1))), x);
}

TL_INLINE vreal v_gelu(vreal x) {
    lifted tail = v_normal_tail(v_abs(x));
    vreal part = v_min(v_splat(TAIL_LIMIT), x) * tail.power * tail.rest;
    return v_select_less(v_zero(), x, x - part, part);
}

TL_INLINE vreal v_hard_sigmoid(vreal x) {
    return v_clamp(x + 3, 0, 6) / 6;
}

TL_INLINE vreal v_hard_swish(vreal x) {
    return x * v_hard_sigmoid(x);
}

/* sin(r + n pi / 2), from the sine and cosine of r and the lowest two bits of n. */
TL_INLINE vreal v_in_quadrant(vreal sine, vreal cosine, vuint n) {
    vreal y = v_select(-(vint)(n & 1), cosine, sine);
    return (vreal)((vuint)y ^ n >> 1 << (TL_WIDTH - 1));
}

/* Past this, n times the parts of pi / 2 is not exact, so the lane goes to the C library. */
#define SINE_LIMIT BY_WIDTH(12800, 1600000)

/* sin(x + quarters * pi / 2), by Cody-Waite range reduction. */
TL_INLINE vreal v_shifted_sin(vreal x, unsigned quarters) {
    vreal sum = v_fma(x, v_splat((real)0.63661977236758134308), v_splat(ROUNDER));
    vreal n = sum - ROUNDER, r = x;
    TL_UNROLL
    for (size_t i = 0; i < sizeof HALF_PI_PARTS / sizeof(real); i++) {
        r = v_fma(n, v_splat(-HALF_PI_PARTS[i]), r);
    }
    vreal z = r * r;
    vreal sine = v_fma(r * z, v_polynomial(z, SIN_REST), r);
    vreal cosine = v_fma(z, v_polynomial(z, COS_REST), v_splat(1));
    vreal y = v_in_quadrant(sine, cosine, (vuint)sum + quarters);

    vint large = v_abs(x) > SINE_LIMIT;
    if (__builtin_expect(v_any(large), 0)) {
        real (*libm_function)(real) = quarters == 0 ? LIBM(sin) : LIBM(cos);
        for (size_t lane = 0; lane < LANES; lane++) {
            y[lane] = large[lane] ? libm_function(x[lane]) : y[lane];
        }
    }
    return y;
}

TL_INLINE vreal v_sin(vreal x) {
    return v_select(x == 0, x, v_shifted_sin(x, 0)); /* keeps the sign of zero */
}

TL_INLINE vreal v_cos(vreal x) {
    return v_shifted_sin(x, 1);
}

#endif
