/* The activations that layers apply in place to a block of their result. */
#include "kernels/epilogue.h"
#include "kernels/simd/math.h"

#define ACTIVATION(name, value)                                                                  \
    static void name(size_t rows, size_t count, void *block, int64_t row_stride, double slope) { \
        (void)slope;                                                                             \
        for (size_t i = 0; i < rows; i++) {                                                      \
            real *row = (real *)block + (int64_t)i * row_stride;                                 \
            for (size_t j = 0; j < count; j += LANES) {                                          \
                vreal x = v_load_up_to(row + j, count - j);                                      \
                v_store_up_to(row + j, value, count - j);                                        \
            }                                                                                    \
        }                                                                                        \
    }

ACTIVATION(leaky_relu, v_select(x > 0, x, (real)slope *x))
ACTIVATION(gelu, v_gelu(x))
ACTIVATION(gelu_tanh, v_gelu_tanh(x))
ACTIVATION(silu, v_silu(x))
ACTIVATION(hyperbolic_tangent, v_tanh(x))
ACTIVATION(sigmoid, v_sigmoid(x))
ACTIVATION(hard_sigmoid, v_hard_sigmoid(x))
ACTIVATION(hard_swish, v_hard_swish(x))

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
