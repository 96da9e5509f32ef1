/* A linear layer's GEMM on tensors of any strides and float dtypes. An operand that the kernel
 * cannot use in place goes through a staging buffer, one block at a time. */
#ifndef TL_OPS_LINEAR_BLOCKS_H
#define TL_OPS_LINEAR_BLOCKS_H

#include "kernels/gemm/config.h"
#include "tensor/tensor.h"

/* y = epilogue(x * B + residual). The rows of each tensor are along its last axis. */
typedef struct tl_linear_job {
    const tl_gemm_config *gemm;
    tl_gemm_shape shape;
    const char *packed_b;
    tl_epilogue epilogue; /* with no residual */
    const tl_tensor *x, *y;
    const tl_tensor *residual; /* NULL, or of the shape of `y` */
    /* Unless `packed_up` is NULL, the result is then multiplied by `x * up + up_bias`. */
    const char *packed_up;
    const void *up_bias;
} tl_linear_job;

/* Fails only for lack of memory, and then before anything is written. */
tl_status tl_linear_run(tl_context *ctx, const tl_linear_job *job);

/* y = gate * up, in the config's dtype. `y` may be `gate`. */
void tl_multiply_gate(tl_context *ctx, const tl_gemm_config *gemm, const tl_tensor *gate,
                      const tl_tensor *up, const tl_tensor *y);

#endif
