/* Products of a few rows and a plain matrix: which kernel, and how threads share one. */
#ifndef TL_GEMM_GEMV_H
#define TL_GEMM_GEMV_H

#include "core/context.h"
#include "kernels/gemm/config.h"
#include "kernels/gemm/gemv.h"

typedef struct tl_gemv_plan {
    tl_gemv_kernel *kernel; /* NULL if the usual tiles are quicker */
    size_t kc;
} tl_gemv_plan;

/* For an f32 product whose operands both have adjacent elements in a row. */
tl_gemv_plan tl_gemv_choose(const tl_gemm_config *gemm, const tl_gemm_args *args);

bool tl_gemv_should_split_k(const tl_context *ctx, tl_gemv_plan plan, const tl_gemm_args *args);

/* Each thread takes whole rows of `b`, which it can read straight through, and the blocks' sums are
 * added afterwards. The bits are those of the kernel alone. */
tl_status tl_gemv_split_k(tl_context *ctx, tl_gemv_plan plan, const tl_gemm_args *args);

#endif
