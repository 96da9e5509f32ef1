/* Powers and remainders on vectors of either width. Both need more digits than a lane has, and
 * carry them in a second vector. */
#ifndef TL_KERNELS_SIMD_POWER_H
#define TL_KERNELS_SIMD_POWER_H

#include "kernels/simd/math.h"

/* The number high + low. */
typedef struct vpair {
    vreal high, low;
} vpair;

/* a + b exactly, where `a` is zero or its exponent is no smaller than that of `b`. */
TL_INLINE vpair v_exact_sum(vreal a, vreal b) {
    vreal sum = a + b;
    return (vpair){sum, a - sum + b};
}

TL_INLINE vpair v_exact_product(vreal a, vreal b) {
    return (vpair){a * b, v_product_less(a, b, a * b)};
}

TL_INLINE vpair v_pair_product(vpair a, vpair b) {
    vpair product = v_exact_product(a.high, b.high);
    product.low = v_fma(a.high, b.low, v_fma(a.low, b.high, product.low));
    return product;
}

/* log(x) for a finite x > 0, as k ln 2 + 2s + s^3 (2/3 + ...) with s = (m - 1) / (m + 1). */
TL_INLINE vpair v_fine_log(vreal x) {
    log_argument argument = v_log_argument(x);
    vreal above = argument.m - 1;
    vpair below = v_exact_sum(v_splat(1), argument.m);
    vpair s = {above / below.high, v_zero()};
    vpair back = v_exact_product(s.high, below.high);
    s.low = (above - back.high - back.low - s.high * below.low) / below.high;

    vpair z = v_pair_product(s, s);
    vreal rest = v_fma(z.high, v_polynomial(z.high, FINE_LOG_REST), v_splat(TWO_THIRDS_PARTS[1]));
    vpair cubic =
        v_pair_product(v_pair_product(z, s), v_exact_sum(v_splat(TWO_THIRDS_PARTS[0]), rest));
    vpair linear = v_exact_sum(argument.k * LN2_PARTS[0], s.high * 2);
    vpair sum = v_exact_sum(linear.high, cubic.high);
    vreal low = v_fma(argument.k, v_splat(LN2_PARTS[1]), cubic.low + s.low * 2);
    return v_exact_sum(sum.high, sum.low + linear.low + low);
}

/* exp(x), near enough before its last rounding that a result which a lane can hold is exact. */
TL_INLINE vreal v_fine_exp(vpair x) {
    vreal high = v_clamp(x.high, -EXP_LIMIT, EXP_LIMIT);
    vreal low = v_select(v_abs(high) < EXP_LIMIT, x.low, v_zero());
    exp_argument argument = v_exp_argument(high, 2 * EXPONENT_BIAS);
    vpair r = v_exact_sum(v_fma(argument.n, v_splat(-LN2_PARTS[0]), high),
                          v_fma(argument.n, v_splat(-LN2_PARTS[1]), low));
    vpair linear = v_exact_sum(v_splat(1), r.high);
    vreal rest = v_fma(r.high * r.high, v_polynomial(r.high, EXP_REST),
                       v_fma(r.low, linear.high, linear.low));
    return v_scale(linear.high + rest, argument.exponent);
}

/* x to the power y, with the special cases of C's pow. A square is exactly x * x. */
TL_INLINE vreal v_pow(vreal x, vreal y) {
    if (!v_any(y != 2)) {
        return x * x;
    }
    vreal size = v_abs(x);
    vpair logarithm = v_fine_log(size);
    logarithm.high = v_log_specials(size, logarithm.high);
    vpair exponent = v_exact_product(y, logarithm.high);
    exponent.low = v_fma(y, logarithm.low, exponent.low);
    vreal power = v_fine_exp(exponent);
    power = v_select((y == 0) | (x == 1) | ((x == -1) & ~v_is_nan(y)), v_splat(1), power);

    vint whole = v_round(y) == y, odd = whole & (v_round(y / 2) != y / 2);
    power = v_select(odd, v_copy_sign(power, x), power);
    power =
        v_select((x < 0) & (x > -REAL_INFINITY) & ~whole, v_splat((real)__builtin_nan("")), power);
    return v_select(y == 2, x * x, power);
}

/* C's fmod, which is exact. Lanes whose quotient is too large for that go to the C library. */
TL_INLINE vreal v_fmod(vreal a, vreal b) {
    vreal dividend = v_abs(a), divisor = v_abs(b);
    vreal quotient = v_floor(dividend / divisor);
    vpair taken = v_exact_product(quotient, divisor);
    vreal left = dividend - taken.high - taken.low;
    /* The division may have rounded up to a whole number. */
    vreal y = v_copy_sign(v_select(left < 0, left + divisor, left), a);

    vint hard = ~((quotient < BY_WIDTH(0x1p22, 0x1p51)) & (taken.high < REAL_INFINITY));
    if (__builtin_expect(v_any(hard), 0)) {
        for (size_t lane = 0; lane < LANES; lane++) {
            if (hard[lane]) {
                y[lane] = LIBM(fmod)(a[lane], b[lane]);
            }
        }
    }
    return y;
}

#endif
