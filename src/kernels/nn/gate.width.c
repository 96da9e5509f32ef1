/* The elementwise product of a gated linear layer. */
#include "kernels/nn/gate.h"

#include "kernels/simd/loop.h"

VECTOR_KERNEL(multiply, vreal, 2, (a * b))

TL_DEFINE_BY_WIDTH(tl_gate_kernels) = {.multiply = multiply};
