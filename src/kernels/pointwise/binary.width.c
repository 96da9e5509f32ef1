/* The kernels of tl_binary, tl_clamp and tl_where. */
#include "kernels/pointwise/elementwise.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/power.h"

/* Whether fmod's result and the divisor differ in sign, so that the divisor must be added. */
TL_INLINE vint v_signs_differ(vreal remainder, vreal b) {
    return (remainder != 0) & ((remainder < 0) ^ (b < 0));
}

TL_INLINE vreal v_remainder(vreal a, vreal b) {
    vreal remainder = v_fmod(a, b);
    return v_select(v_signs_differ(remainder, b), remainder + b, remainder);
}

/* floor(a / b) is one too high where the division rounds up to an integer, so the remainder is
 * subtracted first. */
TL_INLINE vreal v_floor_divide(vreal a, vreal b) {
    vreal remainder = v_fmod(a, b), true_quotient = a / b;
    vreal estimate = (a - remainder) / b - v_one_where(v_signs_differ(remainder, b));
    vreal below = v_floor(estimate);
    vreal quotient = v_copy_sign(below + v_one_where(estimate - below > (real)0.5), true_quotient);
    return v_select(b == 0, true_quotient, quotient);
}

VECTOR_KERNEL(add_floats, vreal, 2, a + b)
VECTOR_KERNEL(subtract_floats, vreal, 2, a - b)
VECTOR_KERNEL(multiply_floats, vreal, 2, (a * b))
VECTOR_KERNEL(divide_floats, vreal, 2, a / b)
VECTOR_KERNEL(floor_divide_floats, vreal, 2, v_floor_divide(a, b))
VECTOR_KERNEL(remainder_floats, vreal, 2, v_remainder(a, b))
VECTOR_KERNEL(power_floats, vreal, 2, v_pow(a, b))
VECTOR_KERNEL(min_floats, vreal, 2, v_min_nan(a, b))
VECTOR_KERNEL(max_floats, vreal, 2, v_max_nan(a, b))
VECTOR_KERNEL(clamp_floats, vreal, 3, v_min_nan(c, v_max_nan(b, a)))

VECTOR_KERNEL(add_integers, vuint, 2, a + b)
VECTOR_KERNEL(subtract_integers, vuint, 2, a - b)
VECTOR_KERNEL(multiply_integers, vuint, 2, (a * b))
VECTOR_KERNEL(min_integers, vint, 2, v_min_int(a, b))
VECTOR_KERNEL(max_integers, vint, 2, v_max_int(a, b))
VECTOR_KERNEL(clamp_integers, vint, 3, v_min_int(v_max_int(a, b), c))
VECTOR_KERNEL(where, vint, 3, v_select_int(a == 0, c, b))

/* Division by 0 traps, and so does the lowest integer divided by -1. The operation has checked for
 * zeros, but another process can write one into shared memory after that. */
TL_INLINE bool may_trap(integer divisor) {
    return divisor == 0 || divisor == -1;
}

TL_INLINE integer quotient_of(integer a, integer b) {
    return may_trap(b) ? (integer)((uinteger)a * (uinteger)b) : a / b;
}

TL_INLINE bool rounded_up(integer a, integer b) {
    return !may_trap(b) && a % b != 0 && (a < 0) != (b < 0);
}

TL_INLINE integer power_of(integer base, integer exponent) {
    if (exponent < 0 && base != 1 && base != -1) {
        return 0;
    }
    uinteger power = 1, square = (uinteger)base;
    for (uinteger bits = (uinteger)(exponent < 0 ? exponent & 1 : exponent); bits != 0; bits /= 2) {
        power *= bits & 1 ? square : 1;
        square *= square;
    }
    return (integer)power;
}

/* No instruction set has SIMD integer division. `volatile` ensures that each element is read once,
 * so the divisor that is checked is the one that is used. */
#define INTEGER_KERNEL(name, expression)                                  \
    MAP_KERNEL(name) {                                                    \
        integer *to = operands[0];                                        \
        const volatile integer *left = operands[1], *right = operands[2]; \
        for (size_t i = 0; i < count; i++) {                              \
            integer a = left[i], b = right[i];                            \
            to[i] = (expression);                                         \
        }                                                                 \
    }

INTEGER_KERNEL(divide_integers, quotient_of(a, b))
INTEGER_KERNEL(floor_divide_integers, quotient_of(a, b) - rounded_up(a, b))
INTEGER_KERNEL(remainder_integers, (may_trap(b) ? 0 : a % b) + (rounded_up(a, b) ? b : 0))
INTEGER_KERNEL(power_integers, power_of(a, b))

/* The compiler vectorises these, and chooses how to narrow the masks to bytes. */
#define COMPARISON_KERNEL(name, type, expression)             \
    MAP_KERNEL(name) {                                        \
        uint8_t *restrict to = operands[0];                   \
        const type *left = operands[1], *right = operands[2]; \
        for (size_t i = 0; i < count; i++) {                  \
            type a = left[i], b = right[i];                   \
            to[i] = (expression);                             \
        }                                                     \
    }

#define COMPARISON(name, expression)                   \
    COMPARISON_KERNEL(name##_floats, real, expression) \
    COMPARISON_KERNEL(name##_integers, integer, expression)

COMPARISON(equal, a == b)
COMPARISON(not_equal, a != b)
COMPARISON(less, a < b)
COMPARISON(less_equal, a <= b)

TL_DEFINE_BY_WIDTH(tl_binary_kernels) = {
    .by_op[TL_BINARY_ADD] = {add_floats, add_integers},
    .by_op[TL_BINARY_SUBTRACT] = {subtract_floats, subtract_integers},
    .by_op[TL_BINARY_MULTIPLY] = {multiply_floats, multiply_integers},
    .by_op[TL_BINARY_DIVIDE] = {divide_floats, divide_integers},
    .by_op[TL_BINARY_FLOOR_DIVIDE] = {floor_divide_floats, floor_divide_integers},
    .by_op[TL_BINARY_REMAINDER] = {remainder_floats, remainder_integers},
    .by_op[TL_BINARY_POWER] = {power_floats, power_integers},
    .by_op[TL_BINARY_MIN] = {min_floats, min_integers},
    .by_op[TL_BINARY_MAX] = {max_floats, max_integers},
    .by_op[TL_BINARY_EQUAL] = {equal_floats, equal_integers},
    .by_op[TL_BINARY_NOT_EQUAL] = {not_equal_floats, not_equal_integers},
    .by_op[TL_BINARY_LESS] = {less_floats, less_integers},
    .by_op[TL_BINARY_LESS_EQUAL] = {less_equal_floats, less_equal_integers},
    .clamp = {clamp_floats, clamp_integers},
    .where = where,
};
