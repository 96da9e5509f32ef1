/* The f32 product of a few rows and a plain row-major matrix. It uses each element of that matrix
 * so seldom that its speed is that of reading it, or of waiting on its own sums. */
#ifndef TL_KERNELS_GEMM_GEMV_H
#define TL_KERNELS_GEMM_GEMV_H

#include "kernels/gemm/gemm.h"

/* The most rows for each kernel. */
enum { TL_NARROW_ROWS = 3, TL_WIDE_ROWS = 8 };

/* Blocks of a multiple of this many terms leave none over, for any count of rows. */
enum { TL_FEW_ROWS_TERMS = 24 };

/* The wide kernel needs the product's `spare` for more results than this, counted in whole lines.
 */
enum { TL_FEW_RESULTS = 1024 };

static inline bool tl_few_rows_need_spare(const tl_product *p) {
    return p->m * tl_round_up(p->n, 64 / sizeof(float)) > TL_FEW_RESULTS;
}

/* Sums `block` terms at a time, and adds those sums in order. There must be at least one term, the
 * elements of a row of `a` are adjacent, and there are no runs or epilogue. The order within a
 * block depends on the kernel, `m` and the block's length alone. */
typedef void tl_few_rows_kernel(const tl_product *product, size_t block);

typedef struct tl_few_rows_kernels {
    tl_few_rows_kernel *narrow; /* keeps several partial sums for each column, in registers */
    tl_few_rows_kernel *wide;   /* reads along the rows of `b`, and adds the terms in order */
    void (*add)(size_t count, const float *sums, float *totals); /* as both add a later block */
} tl_few_rows_kernels;

TL_FAMILY_BY_ISA(tl_few_rows_kernels)

#endif
