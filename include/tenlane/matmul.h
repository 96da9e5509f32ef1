/* Matrix multiplication: GEMM and GEMV, batched or not. */
#ifndef TENLANE_MATMUL_H
#define TENLANE_MATMUL_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `torch.matmul`: `[..., m, k]` times `[..., k, n]` gives `[..., m, n]`, and the leading axes
 * broadcast. A vector is a row on the left and a column on the right, and its axis is dropped from
 * the result. Every dtype but bool; integers wrap.
 */
tl_status tl_matmul(tl_context *ctx, const tl_tensor *a, const tl_tensor *b, tl_tensor **result);

/**
 * GEMM: `alpha * matmul(a, b) + beta * c`, as `torch.addmm` and `torch.baddbmm`, on floating
 * dtypes. `c` broadcasts to the product's shape. When `beta` is 0 its values are ignored, and it
 * may be NULL.
 */
tl_status tl_gemm(tl_context *ctx, double alpha, const tl_tensor *a, const tl_tensor *b,
                  double beta, const tl_tensor *c, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
