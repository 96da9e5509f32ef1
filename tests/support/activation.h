/* The layers' activations in plain f64, with a leaky ReLU's default slope. */
#ifndef TESTS_ACTIVATION_H
#define TESTS_ACTIVATION_H

#include "tenlane.h"

#include <math.h>

enum { ACTIVATION_COUNT = TL_ACTIVATION_HARD_SWISH + 1 };

static inline double activated(tl_activation activation, double x) {
    double hard = fmin(fmax(x + 3, 0), 6) / 6;
    const double values[ACTIVATION_COUNT] = {
        [TL_ACTIVATION_NONE] = x,
        [TL_ACTIVATION_RELU] = fmax(x, 0),
        [TL_ACTIVATION_RELU6] = fmin(fmax(x, 0), 6),
        [TL_ACTIVATION_LEAKY_RELU] = x > 0 ? x : 0.01 * x,
        [TL_ACTIVATION_GELU] = x * erfc(-x / sqrt(2)) / 2,
        [TL_ACTIVATION_GELU_TANH] = x * (1 + tanh(sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))) / 2,
        [TL_ACTIVATION_SILU] = x / (1 + exp(-x)),
        [TL_ACTIVATION_TANH] = tanh(x),
        [TL_ACTIVATION_SIGMOID] = 1 / (1 + exp(-x)),
        [TL_ACTIVATION_HARD_SIGMOID] = hard,
        [TL_ACTIVATION_HARD_SWISH] = x * hard,
    };
    return values[activation];
}

#endif
