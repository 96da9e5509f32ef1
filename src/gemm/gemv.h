/* GEMV, for a few rows of A and a row-major B: choosing its kernel, and dividing it among
 * threads. */
#ifndef TL_GEMM_GEMV_H
#define TL_GEMM_GEMV_H

#include "core/context.h"
#include "kernels/gemm/config.h"
#include "kernels/gemm/gemv.h"

/* Below this many logical panels, B has too few columns for the wide kernel. */
enum { TL_GEMV_NARROW_PANELS = 2 };

typedef struct tl_gemv_plan {
    tl_gemv_kernel *kernel; /* NULL if the GEMM kernel is quicker */
    size_t kc;
} tl_gemv_plan;

/* For f32 operands with contiguous rows. `args` has the `kc` that the GEMM kernel would use. */
tl_gemv_plan tl_gemv_choose(tl_isa isa, const tl_gemm_args *args);

bool tl_gemv_should_split_k(const tl_context *ctx, tl_gemv_plan plan, const tl_gemm_args *args);

/* Split-K: each thread takes whole rows of B, which it reads sequentially, and the partial sums are
 * added afterwards in order. The bits are the same as the kernel's on one thread. */
tl_status tl_gemv_split_k(tl_context *ctx, tl_gemv_plan plan, const tl_gemm_args *args);

#endif
