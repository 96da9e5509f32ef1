/* Elementwise kernels for tl_map that only models need. The first operand is the result, and the
 * inputs follow. */
#ifndef TL_KERNELS_RUNNER_FUNCTIONS_H
#define TL_KERNELS_RUNNER_FUNCTIONS_H

#include "kernels/pointwise/elementwise.h"

/* A kernel's parameters are three doubles, called p, q and r here. */
enum { TL_FUNCTION_PARAMETERS = 3 };

typedef enum {
    TL_FUNCTION_TAN,
    TL_FUNCTION_ASIN,
    TL_FUNCTION_ACOS,
    TL_FUNCTION_ATAN,
    TL_FUNCTION_SINH,
    TL_FUNCTION_COSH,
    TL_FUNCTION_ASINH,
    TL_FUNCTION_ACOSH,
    TL_FUNCTION_ATANH,
    TL_FUNCTION_SOFTPLUS, /* with no threshold */
    TL_FUNCTION_SOFTSIGN,
    TL_FUNCTION_MISH,
    TL_FUNCTION_SWISH,            /* a * sigmoid(p * a) */
    TL_FUNCTION_ELU,              /* q * (a > 0 ? a : p * expm1(a / r)), so SELU and CELU too */
    TL_FUNCTION_HARD_SIGMOID,     /* clamp(p * a + q, 0, 1) */
    TL_FUNCTION_THRESHOLDED_RELU, /* a > p ? a : 0 */
    TL_FUNCTION_SHRINK,           /* a < -p ? a + q : a > p ? a - q : 0 */
    TL_FUNCTION_SIGN,             /* NaN stays NaN */
    TL_FUNCTION_BITWISE_NOT,
    /* These have two inputs. */
    TL_FUNCTION_PRELU,
    TL_FUNCTION_FMOD,
    TL_FUNCTION_BITWISE_AND,
    TL_FUNCTION_BITWISE_OR,
    TL_FUNCTION_BITWISE_XOR,
    TL_FUNCTION_SHIFT_LEFT, /* both are logical, and give 0 once every bit is shifted out */
    TL_FUNCTION_SHIFT_RIGHT,
    TL_FUNCTION_END,
} tl_function;

typedef struct tl_function_kernels {
    tl_kernel_pair by_function[TL_FUNCTION_END];
} tl_function_kernels;

TL_FAMILY_BY_WIDTH(tl_function_kernels)

#endif
