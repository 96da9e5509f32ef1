/* What other operations and the backward rules use of the elementwise operations. */
#ifndef TL_OPS_MATH_ELEMENTWISE_H
#define TL_OPS_MATH_ELEMENTWISE_H

#include "tenlane/activation.h"
#include "tenlane/elementwise.h"

/* The activation whose kernel computes `op`, which gives floats, or else TL_ACTIVATION_NONE. */
static inline tl_activation tl_unary_activation(tl_unary_op op) {
    static const uint8_t activations[TL_UNARY_HARD_SWISH + 1] = {
        [TL_UNARY_TANH] = TL_ACTIVATION_TANH,
        [TL_UNARY_SIGMOID] = TL_ACTIVATION_SIGMOID,
        [TL_UNARY_GELU] = TL_ACTIVATION_GELU,
        [TL_UNARY_GELU_TANH] = TL_ACTIVATION_GELU_TANH,
        [TL_UNARY_SILU] = TL_ACTIVATION_SILU,
        [TL_UNARY_HARD_SIGMOID] = TL_ACTIVATION_HARD_SIGMOID,
        [TL_UNARY_HARD_SWISH] = TL_ACTIVATION_HARD_SWISH};
    return activations[op];
}

/* See TL_NESTED in core/call.h. */
tl_status tl_op_binary(tl_context *ctx, tl_binary_op op, const tl_tensor *a, const tl_tensor *b,
                       tl_tensor **result);

#endif
