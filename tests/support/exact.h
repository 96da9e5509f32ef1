/* The unary operations in long double, and the error of the library's math functions against them.
 * Nothing here uses Criterion, because `make ulp` shares it. */
#ifndef TESTS_EXACT_H
#define TESTS_EXACT_H

#include "tenlane.h"

long double exact_unary(tl_unary_op op, long double x);

/* The distance in units in the last place of `exact` in `dtype`, which is f32 or f64. Infinity
 * counts as the number after the largest, and an unmatched NaN is infinitely far. */
double ulp_error(double got, long double exact, tl_dtype dtype);

typedef struct math_function {
    const char *name;
    tl_unary_op op;  /* zero for TL_BINARY_POWER */
    double lowest;   /* inputs below this are left out */
    double limit[2]; /* the most ULP allowed in f32 and in f64 */
} math_function;

enum { MATH_FUNCTION_COUNT = 16 };
extern const math_function math_functions[MATH_FUNCTION_COUNT];

/* The largest error over `batches` of 1024 inputs. They mix all magnitudes, the range where results
 * overflow and underflow, and the neighbours of 1 and of the multiples of pi / 2. */
double sampled_error(tl_context *context, const math_function *function, tl_dtype dtype,
                     size_t batches);

#endif
