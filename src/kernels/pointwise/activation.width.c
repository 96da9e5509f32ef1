/* The activations that layers can fuse. They are apart from the other unary kernels, so that a
 * program that has only layers links only these. */
#include "kernels/pointwise/activation.h"
#include "kernels/simd/loop.h"
#include "kernels/simd/math.h"

MAP_KERNEL(leaky_relu) {
    real slope = (real)(*(const double *)parameters);
    MAP_VECTORS(vreal, 1, v_select(a > 0, a, (slope * a)));
}

VECTOR_KERNEL(gelu, vreal, 1, v_gelu(a))
VECTOR_KERNEL(gelu_tanh, vreal, 1, v_gelu_tanh(a))
VECTOR_KERNEL(silu, vreal, 1, v_silu(a))
VECTOR_KERNEL(hyperbolic_tangent, vreal, 1, v_tanh(a))
VECTOR_KERNEL(sigmoid, vreal, 1, v_sigmoid(a))
VECTOR_KERNEL(hard_sigmoid, vreal, 1, v_hard_sigmoid(a))
VECTOR_KERNEL(hard_swish, vreal, 1, v_hard_swish(a))

TL_DEFINE_BY_WIDTH(tl_activation_kernels) = {{
    [TL_ACTIVATION_LEAKY_RELU] = leaky_relu,
    [TL_ACTIVATION_GELU] = gelu,
    [TL_ACTIVATION_GELU_TANH] = gelu_tanh,
    [TL_ACTIVATION_SILU] = silu,
    [TL_ACTIVATION_TANH] = hyperbolic_tangent,
    [TL_ACTIVATION_SIGMOID] = sigmoid,
    [TL_ACTIVATION_HARD_SIGMOID] = hard_sigmoid,
    [TL_ACTIVATION_HARD_SWISH] = hard_swish,
}};
