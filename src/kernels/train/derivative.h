/* The backward kernels of elementwise operations and reductions, for tl_map. Unless a comment says
 * otherwise, the operands are the input's gradient, the result's gradient, and the saved values
 * that the comment names. At kinks, ties and NaN they give PyTorch's values. */
#ifndef TL_KERNELS_TRAIN_DERIVATIVE_H
#define TL_KERNELS_TRAIN_DERIVATIVE_H

#include "kernels/pointwise/activation.h"
#include "kernels/rows.h"
#include "tenlane/elementwise.h"

/* Whether an activation's derivative follows from its result. Otherwise it needs the input. */
static inline bool tl_activation_saves_result(tl_activation activation, double negative_slope) {
    return activation == TL_ACTIVATION_LEAKY_RELU
               ? negative_slope >= 0
               : activation <= TL_ACTIVATION_RELU6 || activation == TL_ACTIVATION_TANH ||
                     activation == TL_ACTIVATION_SIGMOID;
}

typedef struct tl_derivative_kernels {
    /* The result or the input, as tl_activation_saves_result says. The parameter is the slope, a
     * double. */
    tl_map_kernel *activation[TL_ACTIVATION_END];
    /* The result for reciprocal, sqrt, rsqrt and exp, and otherwise the input. NULL for the
     * activations, and where the derivative is constant. */
    tl_map_kernel *unary[TL_UNARY_SOFTPLUS + 1];

    tl_map_kernel *divisor;  /* the quotient, the divisor */
    tl_map_kernel *base;     /* the base, the exponent */
    tl_map_kernel *exponent; /* the base, the power */
    tl_map_kernel *larger;   /* this operand of a maximum, the other; a tie gives each a half */
    /* For x, the low bound and the high bound: all three, with infinity for a missing bound. The
     * parameter is a bool: whether the high bound is missing. */
    tl_map_kernel *clamp[3];

    tl_map_kernel *l2_norm, *log_sum_exp, *product; /* x, the result */
    /* x less its mean, then the mean of that. The parameter is 2 / (n - correction), a double. */
    tl_map_kernel *variance;
    tl_map_kernel *deviation; /* the standard deviation; it gives the gradient of the variance */
    /* Its operands are a result, which is 1 where the other two are equal, and otherwise 0. */
    tl_map_kernel *matches;
    /* A product's gradient without division, for rows that may hold zeros. Operands: the input's
     * gradient, the result's gradient, x. */
    tl_row_kernel *product_of_others;
} tl_derivative_kernels;

TL_FAMILY_BY_WIDTH(tl_derivative_kernels)

#endif
