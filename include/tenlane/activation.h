/* Activation functions that a linear or convolution layer can fuse into its output (epilogue). */
#ifndef TENLANE_ACTIVATION_H
#define TENLANE_ACTIVATION_H

#include "base.h"

#ifdef __cplusplus
extern "C" {
#endif

/** A function applied to each element of a layer's result, after the bias and the residual. */
typedef uint32_t tl_activation;

/** No activation. */
#define TL_ACTIVATION_NONE 0
/** `max(x, 0)`. */
#define TL_ACTIVATION_RELU 1
/** `min(max(x, 0), 6)`. */
#define TL_ACTIVATION_RELU6 2
/** `x` where it is positive, and otherwise `x` times the options' `negative_slope`. */
#define TL_ACTIVATION_LEAKY_RELU 3
/** GELU with the error function. */
#define TL_ACTIVATION_GELU 4
/** GELU with the tanh approximation. */
#define TL_ACTIVATION_GELU_TANH 5
/** SiLU, or swish: `x * sigmoid(x)`. */
#define TL_ACTIVATION_SILU 6
/** The hyperbolic tangent. */
#define TL_ACTIVATION_TANH 7
/** `1 / (1 + exp(-x))`. */
#define TL_ACTIVATION_SIGMOID 8
/** `F.hardsigmoid`: `min(max(x + 3, 0), 6) / 6`. */
#define TL_ACTIVATION_HARD_SIGMOID 9
/** `F.hardswish`: `x * hardsigmoid(x)`. */
#define TL_ACTIVATION_HARD_SWISH 10

#ifdef __cplusplus
}
#endif

#endif
