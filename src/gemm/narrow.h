/* Batched GEMM on f16, bf16, i8, u8 and i16, which widens a block at a time. */
#ifndef TL_GEMM_NARROW_H
#define TL_GEMM_NARROW_H

#include "gemm/macrokernel.h"

/* Where the sums go. `y` has any strides, and the elements of C in the same row-major order. */
typedef struct tl_narrow_output {
    const tl_tensor *y;
    /* If `addend` is set, it broadcasts to `y`, which gets `alpha * C + beta * addend`. */
    const tl_tensor *addend;
    double alpha_and_beta[2];
    const tl_epilogue *activation; /* applied after that, or NULL; it has no bias or residual */
} tl_narrow_output;

/* `plan` has the method that f32 or i32 operands with these strides would get, and the sums are in
 * that method's order. `a` and `b` have only their batch axes. It can fail only before it writes.
 */
tl_status tl_gemm_run_narrow(tl_context *ctx, const tl_gemm_plan *plan, const tl_tensor *a,
                             const tl_tensor *b, const tl_narrow_output *output);

#endif
