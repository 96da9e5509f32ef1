/* Vectorised pow and fmod, for f32 and f64. Both need more precision than a lane has, and use
 * double-word arithmetic: a number is the unevaluated sum of two vectors. */
#ifndef TL_KERNELS_SIMD_POWER_H
#define TL_KERNELS_SIMD_POWER_H

#include "kernels/simd/math.h"

/* The number high + low. */
typedef struct vpair {
    vreal high, low;
} vpair;

/* Fast2Sum: a + b exactly, where `a` is zero or its exponent is no smaller than that of `b`. */
TL_INLINE vpair v_fast_two_sum(vreal a, vreal b) {
    vreal sum = a + b;
    return (vpair){sum, a - sum + b};
}

/* TwoProduct: a * b exactly. */
TL_INLINE vpair v_two_product(vreal a, vreal b) {
    return (vpair){a * b, v_product_minus(a, b, a * b)};
}

TL_INLINE vpair v_pair_product(vpair a, vpair b) {
    vpair product = v_two_product(a.high, b.high);
    product.low = v_fma(a.high, b.low, v_fma(a.low, b.high, product.low));
    return product;
}

/* log(x) for a finite x > 0, as k ln 2 + 2s + s^3 (2/3 + ...) with s = (m - 1) / (m + 1). */
TL_INLINE vpair v_extended_log(vreal x) {
    log_argument argument = v_log_argument(x);
    vreal numerator = argument.m - 1;
    vpair denominator = v_fast_two_sum(v_splat(1), argument.m);
    vpair s = {numerator / denominator.high, v_zero()};
    vpair back = v_two_product(s.high, denominator.high);
    s.low = (numerator - back.high - back.low - s.high * denominator.low) / denominator.high;

    vpair z = v_pair_product(s, s);
    vreal rest = v_fma(z.high, v_polynomial(z.high, FINE_LOG_REST), v_splat(TWO_THIRDS_PARTS[1]));
    vpair cubic =
        v_pair_product(v_pair_product(z, s), v_fast_two_sum(v_splat(TWO_THIRDS_PARTS[0]), rest));
    vpair linear = v_fast_two_sum(argument.k * LN2_PARTS[0], s.high * 2);
    vpair sum = v_fast_two_sum(linear.high, cubic.high);
    vreal low = v_fma(argument.k, v_splat(LN2_PARTS[1]), cubic.low + s.low * 2);
    return v_fast_two_sum(sum.high, sum.low + linear.low + low);
}

/* exp(x), accurate enough before its last rounding that a representable result is exact. */
TL_INLINE vreal v_extended_exp(vpair x) {
    vreal high = v_clamp(x.high, -EXP_LIMIT, EXP_LIMIT);
    vreal low = v_select(v_abs(high) < EXP_LIMIT, x.low, v_zero());
    exp_argument argument = v_exp_argument(high, 2 * EXPONENT_BIAS);
    vpair r = v_fast_two_sum(v_fma(argument.n, v_splat(-LN2_PARTS[0]), high),
                             v_fma(argument.n, v_splat(-LN2_PARTS[1]), low));
    vpair linear = v_fast_two_sum(v_splat(1), r.high);
    vreal rest = v_fma(r.high * r.high, v_polynomial(r.high, EXP_REST),
                       v_fma(r.low, linear.high, linear.low));
    return v_scale(linear.high + rest, argument.exponent);
}

/* x to the power y, with the special cases of C's pow. A square is exactly x * x. */
TL_INLINE vreal v_pow(vreal x, vreal y) {
    if (!v_any(y != 2)) {
        return x * x;
    }
    vreal magnitude = v_abs(x);
    vpair logarithm = v_extended_log(magnitude);
    logarithm.high = v_log_specials(magnitude, logarithm.high);
    vpair exponent = v_two_product(y, logarithm.high);
    exponent.low = v_fma(y, logarithm.low, exponent.low);
    vreal power = v_extended_exp(exponent);
    power = v_select((y == 0) | (x == 1) | ((x == -1) & ~v_is_nan(y)), v_splat(1), power);

    vint whole = v_round(y) == y, odd = whole & (v_round(y / 2) != y / 2);
    power = v_select(odd, v_copy_sign(power, x), power);
    power =
        v_select((x < 0) & (x > -REAL_INFINITY) & ~whole, v_splat((real)__builtin_nan("")), power);
    return v_select(y == 2, x * x, power);
}

/* v_fmod is exact for quotients below this. */
#define FMOD_QUOTIENT_LIMIT BY_WIDTH(0x1p22, 0x1p51)

/* C's fmod, which is exact. Lanes with a larger quotient go to the C library. */
TL_INLINE vreal v_fmod(vreal a, vreal b) {
    vreal dividend = v_abs(a), divisor = v_abs(b);
    vreal quotient = v_floor(dividend / divisor);
    vpair taken = v_two_product(quotient, divisor);
    vreal remainder = dividend - taken.high - taken.low;
    /* The division may have rounded up to a whole number. */
    vreal y = v_copy_sign(v_select(remainder < 0, remainder + divisor, remainder), a);

    vint needs_libm = ~((quotient < FMOD_QUOTIENT_LIMIT) & (taken.high < REAL_INFINITY));
    if (__builtin_expect(v_any(needs_libm), 0)) {
        for (size_t lane = 0; lane < LANES; lane++) {
            if (needs_libm[lane]) {
                y[lane] = LIBM(fmod)(a[lane], b[lane]);
            }
        }
    }
    return y;
}

#endif
