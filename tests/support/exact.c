/* The unary operations in long double, and the error of the library's math functions. */
#include "support/exact.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>

const math_function math_functions[MATH_FUNCTION_COUNT] = {
    {"exp", TL_UNARY_EXP, -INFINITY, {1.5, 1.5}},
    {"log", TL_UNARY_LOG, -INFINITY, {1.5, 1.5}},
    {"power", 0, -INFINITY, {1.5, 1.5}},
    {"rsqrt", TL_UNARY_RSQRT, -INFINITY, {1.5, 1.5}},
    {"sin", TL_UNARY_SIN, -INFINITY, {3, 3}},
    {"cos", TL_UNARY_COS, -INFINITY, {3, 3}},
    {"erf", TL_UNARY_ERF, -INFINITY, {2, 2}},
    {"tanh", TL_UNARY_TANH, -INFINITY, {3, 3}},
    {"sigmoid", TL_UNARY_SIGMOID, -INFINITY, {3, 3}},
    {"softplus", TL_UNARY_SOFTPLUS, -INFINITY, {3, 3}},
    {"silu", TL_UNARY_SILU, -INFINITY, {4, 4}},
    {"gelu", TL_UNARY_GELU, -INFINITY, {8, 12}},
    {"gelu_tanh, x >= -1", TL_UNARY_GELU_TANH, -1, {6, 6}},
    /* An error of three roundings in an exponent that reaches 104 in f32 and 745 in f64. */
    {"gelu_tanh", TL_UNARY_GELU_TANH, -INFINITY, {3 * 104, 3 * 745}},
    {"hard_sigmoid", TL_UNARY_HARD_SIGMOID, -INFINITY, {1.5, 1.5}},
    {"hard_swish", TL_UNARY_HARD_SWISH, -INFINITY, {3, 3}},
};

static long double clamped(long double x, long double low, long double high) {
    return x < low ? low : x > high ? high : x;
}

static long double sigmoid(long double x) {
    return 1 / (1 + expl(-x));
}

long double exact_unary(tl_unary_op op, long double x) {
    const long double pi = 3.14159265358979323846264L;
    switch (op) {
    case TL_UNARY_NEGATE:
        return -x;
    case TL_UNARY_ABS:
        return fabsl(x);
    case TL_UNARY_SIGN:
        return (x > 0) - (x < 0);
    case TL_UNARY_FLOOR:
        return floorl(x);
    case TL_UNARY_CEIL:
        return ceill(x);
    case TL_UNARY_ROUND:
        return rintl(x);
    case TL_UNARY_RECIPROCAL:
        return 1 / x;
    case TL_UNARY_SQRT:
        return sqrtl(x);
    case TL_UNARY_RSQRT:
        return 1 / sqrtl(x);
    case TL_UNARY_EXP:
        return expl(x);
    case TL_UNARY_LOG:
        return logl(x);
    case TL_UNARY_SIN:
        return sinl(x);
    case TL_UNARY_COS:
        return cosl(x);
    case TL_UNARY_ERF:
        return erfl(x);
    case TL_UNARY_TANH:
        return tanhl(x);
    case TL_UNARY_SIGMOID:
        return sigmoid(x);
    case TL_UNARY_SOFTPLUS:
        return x > 20 ? x : log1pl(expl(x));
    case TL_UNARY_RELU:
        return clamped(x, 0, INFINITY);
    case TL_UNARY_RELU6:
        return clamped(x, 0, 6);
    case TL_UNARY_GELU:
        return x * erfcl(-x / sqrtl(2)) / 2;
    case TL_UNARY_GELU_TANH: /* (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel */
        return x * sigmoid(2 * sqrtl(2 / pi) * (x + 0.044715L * x * x * x));
    case TL_UNARY_SILU:
        return x * sigmoid(x);
    case TL_UNARY_HARD_SIGMOID:
        return clamped(x + 3, 0, 6) / 6;
    case TL_UNARY_HARD_SWISH:
        return x * clamped(x + 3, 0, 6) / 6;
    case TL_UNARY_IS_NAN:
        return isnan(x) != 0;
    default:
        return x == 0;
    }
}

double ulp_error(double got, long double exact, tl_dtype dtype) {
    if (isnan(got) || isnan(exact)) {
        return isnan(got) && isnan(exact) ? 0 : INFINITY;
    }
    bool wide = dtype == TL_F64;
    long double end = wide ? 0x1p1024L : 0x1p128L;
    int exponent = ilogbl(clamped(fabsl(exact), wide ? DBL_MIN : FLT_MIN, end / 2));
    long double distance = fabsl(clamped(got, -end, end) - clamped(exact, -end, end));
    return (double)ldexpl(distance, (wide ? 52 : 23) - exponent);
}

/* From -1 to 1, with all 53 bits in use. */
static double spread(uint64_t *state) {
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (double)(int64_t)(*state ^ *state >> 29) * 0x1p-63;
}

static double sample(uint64_t *state, size_t kind, bool wide) {
    double x = spread(state), scale = spread(state);
    switch (kind % 6) {
    case 0:
        return ldexp(x, (int)(scale * (wide ? 1070 : 150)));
    case 1:
        return x * (wide ? 760 : 110);
    case 2:
        return 1 + ldexp(x, (int)(fabs(scale) * (wide ? -52 : -23)));
    case 3:
        return rint(ldexp(x, (int)(fabs(scale) * 22))) * M_PI_2;
    default:
        return ldexp(x, (int)(scale * 7));
    }
}

enum { BATCH = 1024 };

static tl_tensor *batch_of(tl_context *context, tl_dtype dtype) {
    tl_tensor *x;
    if (tl_tensor_zeros(context, dtype, &(int64_t){BATCH}, 1, &x) != TL_OK) {
        abort();
    }
    return x;
}

static double get(const tl_tensor *x, size_t i) {
    const void *data = tl_tensor_data(x);
    return tl_tensor_dtype(x) == TL_F64 ? ((const double *)data)[i] : ((const float *)data)[i];
}

static void put(tl_tensor *x, size_t i, double value) {
    if (tl_tensor_dtype(x) == TL_F64) {
        ((double *)tl_tensor_data_mut(x))[i] = value;
    } else {
        ((float *)tl_tensor_data_mut(x))[i] = (float)value;
    }
}

double sampled_error(tl_context *context, const math_function *function, tl_dtype dtype,
                     size_t batches) {
    tl_tensor *x = batch_of(context, dtype), *exponents = batch_of(context, dtype), *y = NULL;
    uint64_t state = 1;
    double worst = 0;
    for (size_t batch = 0; batch < batches; batch++) {
        for (size_t i = 0; i < BATCH; i++) {
            double value = sample(&state, i, dtype == TL_F64);
            put(x, i, value < function->lowest ? -value : value);
            if (function->op == 0) { /* spreads the powers over the whole range */
                double exponent = spread(&state) * (dtype == TL_F64 ? 750 : 105);
                exponent /= log(fabs(get(x, i)));
                put(exponents, i, value < 0 ? rint(exponent) : exponent);
            }
        }
        if ((function->op != 0 ? tl_unary(context, function->op, x, &y)
                               : tl_binary(context, TL_BINARY_POWER, x, exponents, &y)) != TL_OK) {
            abort();
        }
        for (size_t i = 0; i < BATCH; i++) {
            long double exact = function->op != 0 ? exact_unary(function->op, get(x, i))
                                                  : powl(get(x, i), get(exponents, i));
            worst = fmax(worst, ulp_error(get(y, i), exact, dtype));
        }
    }
    tl_tensor_destroy(x);
    tl_tensor_destroy(exponents);
    tl_tensor_destroy(y);
    return worst;
}
