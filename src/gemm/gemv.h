/* Products of a few rows and a plain matrix: which kernel, and how threads share one. */
#ifndef TL_GEMM_GEMV_H
#define TL_GEMM_GEMV_H

#include "core/context.h"
#include "kernels/gemm/gemv.h"

typedef struct tl_few_rows_plan {
    tl_few_rows_kernel *kernel; /* NULL if the usual tiles are quicker */
    size_t block;
} tl_few_rows_plan;

/* For an f32 product whose operands both have adjacent elements in a row. */
tl_few_rows_plan tl_plan_few_rows(tl_isa isa, const tl_product *p);

bool tl_has_terms_to_share(const tl_context *ctx, tl_few_rows_plan plan, const tl_product *p);

/* Each thread takes whole rows of `b`, which it can read straight through, and the blocks' sums are
 * added afterwards. The bits are those of the kernel alone. */
tl_status tl_share_terms(tl_context *ctx, tl_few_rows_plan plan, const tl_product *p);

#endif
