/* The f32 product of a few rows and a plain row-major matrix. It uses each element of that matrix
 * so seldom that its speed is that of reading it, or of waiting on its own sums. */
#ifndef TL_KERNELS_GEMM_GEMV_H
#define TL_KERNELS_GEMM_GEMV_H

#include "kernels/gemm/args.h"

/* The most rows for each kernel. */
enum { TL_GEMV_WIDE_ROWS = 8 };

/* Blocks of a multiple of this many terms leave none over, for any count of rows. */
enum { TL_GEMV_K_UNIT = 24 };

/* The wide kernel needs the product's `scratch` for more results than this, counted in whole lines.
 */
enum { TL_GEMV_STACK_SUMS = 1024 };

static inline bool tl_gemv_needs_scratch(const tl_gemm_args *args) {
    return args->m * tl_round_up(args->n, 64 / sizeof(float)) > TL_GEMV_STACK_SUMS;
}

/* Sums `kc` terms at a time, and adds those sums in order. There must be at least one term, the
 * elements of a row of `a` are adjacent, and there are no runs or epilogue. The order within a
 * block depends on the kernel, `m` and the block's length alone. */
typedef void tl_gemv_kernel(const tl_gemm_args *product, size_t kc);

typedef struct tl_gemv_kernels {
    /* Bit `m` is set if `wide` beats the default GEMM kernel on `m` rows and a few panels, of which
     * the last is partial. Up to TL_GEMV_ROWS it always does. */
    uint32_t ragged_row_counts;
    tl_gemv_kernel *narrow; /* keeps several partial sums for each column, in registers */
    tl_gemv_kernel *wide;   /* reads along the rows of `b`, and adds the terms in order */
    void (*add)(size_t count, const float *sums, float *totals); /* as both add a later block */
} tl_gemv_kernels;

TL_FAMILY_BY_ISA(tl_gemv_kernels)

#endif
