/* The layers' activations from the exact unary operations, with a leaky ReLU's default slope. */
#ifndef TESTS_ACTIVATION_H
#define TESTS_ACTIVATION_H

#include "support/exact.h"

#include <math.h>

enum { ACTIVATION_COUNT = TL_ACTIVATION_HARD_SWISH + 1 };

static inline double activated(tl_activation activation, double x) {
    static const tl_unary_op ops[ACTIVATION_COUNT] = {
        [TL_ACTIVATION_RELU] = TL_UNARY_RELU,
        [TL_ACTIVATION_RELU6] = TL_UNARY_RELU6,
        [TL_ACTIVATION_GELU] = TL_UNARY_GELU,
        [TL_ACTIVATION_GELU_TANH] = TL_UNARY_GELU_TANH,
        [TL_ACTIVATION_SILU] = TL_UNARY_SILU,
        [TL_ACTIVATION_TANH] = TL_UNARY_TANH,
        [TL_ACTIVATION_SIGMOID] = TL_UNARY_SIGMOID,
        [TL_ACTIVATION_HARD_SIGMOID] = TL_UNARY_HARD_SIGMOID,
        [TL_ACTIVATION_HARD_SWISH] = TL_UNARY_HARD_SWISH,
    };
    if (ops[activation] == 0) {
        return activation == TL_ACTIVATION_LEAKY_RELU && x < 0 ? 0.01 * x : x;
    }
    return (double)exact_unary(ops[activation], x);
}

#endif
