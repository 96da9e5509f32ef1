/* Batched GEMM on tensors that are not prepacked. */
#ifndef TL_GEMM_RUN_H
#define TL_GEMM_RUN_H

#include "gemm/narrow.h"
#include "tensor/result.h"

/* c = a * b. All three have the same batch axes, and one dtype of f32, f64, i32 and i64. `c`
 * overlaps nothing. Its rows are contiguous, as are those of an integer `b`. It can fail only
 * before it writes.
 *
 * With `narrow`, `a` and `b` have a narrower dtype and any strides. `c` then only describes a
 * row-major matrix of their compute dtype, and is never written. */
tl_status tl_gemm_run(tl_context *ctx, tl_tensor a, tl_tensor b, tl_tensor c,
                      const tl_narrow_output *narrow);

typedef struct tl_gemm_fusion {
    bool accumulates; /* the product is added to C, before the epilogue */
    tl_epilogue epilogue;
} tl_gemm_fusion;

/* The same for one product of f32 or f64 matrices: c = epilogue(a * b). It may cut its sums
 * into the longer blocks of a layer. */
tl_status tl_gemm_run_fused(tl_context *ctx, const tl_tensor *a, const tl_tensor *b,
                            const tl_tensor *c, const tl_gemm_fusion *fusion);

#endif
