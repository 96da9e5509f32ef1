/* What passes know of the operator tenlane.Linear: `activation(x * weight + bias + residual)`. */
#ifndef TL_RUNNER_FUSED_LINEAR_H
#define TL_RUNNER_FUSED_LINEAR_H

#include "tensor/view.h"

/* Its inputs. The weight is a matrix whose outputs are along `output_axis`, or a packed layer that
 * has no bias or activation, so that nodes can share it. */
enum { TL_LINEAR_X, TL_LINEAR_WEIGHT, TL_LINEAR_BIAS, TL_LINEAR_RESIDUAL };

/* A plain weight as `[outputs, inputs]`. */
static inline tl_tensor tl_linear_rows(const tl_tensor *weight, int64_t output_axis) {
    return output_axis == 0 ? *weight : tl_transposed(weight, 0, 1);
}

#endif
