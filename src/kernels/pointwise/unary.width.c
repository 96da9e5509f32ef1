/* The kernels of tl_unary, except those in activation.width.c. */
#include "kernels/pointwise/elementwise.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/math.h"

#define FLOATS(name, expression) VECTOR_KERNEL(name##_floats, vreal, 1, expression)
#define INTEGERS(name, expression) VECTOR_KERNEL(name##_integers, vint, 1, expression)

FLOATS(negate, -a)
FLOATS(abs, v_abs(a))
FLOATS(sign, v_one_where(a > 0) - v_one_where(a < 0))
FLOATS(floor, v_floor(a))
FLOATS(ceil, v_ceil(a))
FLOATS(round, v_round(a))
FLOATS(reciprocal, 1 / a)
FLOATS(sqrt, v_sqrt(a))
FLOATS(rsqrt, 1 / v_sqrt(a))
FLOATS(exp, v_exp(a))
FLOATS(log, v_log(a))
FLOATS(sin, v_sin(a))
FLOATS(cos, v_cos(a))
FLOATS(erf, v_erf(a))
FLOATS(softplus, v_softplus(a))
FLOATS(relu, v_max(v_zero(), a))
FLOATS(relu6, v_clamp(a, 0, 6))

INTEGERS(identity, a)
INTEGERS(negate, -(vuint)a)
INTEGERS(abs, v_select_int(a < 0, (vint)(-(vuint)a), a))
INTEGERS(sign, (a < 0) - (a > 0))
INTEGERS(relu, (a > 0) & a)
INTEGERS(relu6, v_min_int((a > 0) & a, (vint){0} + 6))

TL_DEFINE_BY_WIDTH(tl_unary_kernels) = {
    .by_op[TL_UNARY_NEGATE] = {negate_floats, negate_integers},
    .by_op[TL_UNARY_ABS] = {abs_floats, abs_integers},
    .by_op[TL_UNARY_SIGN] = {sign_floats, sign_integers},
    .by_op[TL_UNARY_FLOOR] = {floor_floats, identity_integers},
    .by_op[TL_UNARY_CEIL] = {ceil_floats, identity_integers},
    .by_op[TL_UNARY_ROUND] = {round_floats, identity_integers},
    .by_op[TL_UNARY_RECIPROCAL] = {reciprocal_floats, NULL},
    .by_op[TL_UNARY_SQRT] = {sqrt_floats, NULL},
    .by_op[TL_UNARY_RSQRT] = {rsqrt_floats, NULL},
    .by_op[TL_UNARY_EXP] = {exp_floats, NULL},
    .by_op[TL_UNARY_LOG] = {log_floats, NULL},
    .by_op[TL_UNARY_SIN] = {sin_floats, NULL},
    .by_op[TL_UNARY_COS] = {cos_floats, NULL},
    .by_op[TL_UNARY_ERF] = {erf_floats, NULL},
    .by_op[TL_UNARY_SOFTPLUS] = {softplus_floats, NULL},
    .by_op[TL_UNARY_RELU] = {relu_floats, relu_integers},
    .by_op[TL_UNARY_RELU6] = {relu6_floats, relu6_integers},
};
