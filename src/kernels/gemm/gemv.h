/* f32 GEMV kernels, for a few rows of A and a row-major B. Each element of B is used so seldom that
 * they are bound by memory bandwidth or by FMA latency, so they pack nothing. */
#ifndef TL_KERNELS_GEMM_GEMV_H
#define TL_KERNELS_GEMM_GEMV_H

#include "kernels/gemm/args.h"

/* The most rows for the wide kernel. The narrow one takes up to TL_GEMV_ROWS. */
enum { TL_GEMV_WIDE_ROWS = 8 };

/* A `kc` that is a multiple of this leaves no remainder in any kernel's unrolled loop. */
enum { TL_GEMV_K_UNIT = 24 };

/* The accumulators that the wide kernel keeps on the stack, with each row rounded up to a cache
 * line. For more it needs `scratch`. */
enum { TL_GEMV_STACK_SUMS = 1024 };

static inline bool tl_gemv_needs_scratch(const tl_gemm_args *args) {
    return args->m * tl_round_up(args->n, 64 / sizeof(float)) > TL_GEMV_STACK_SUMS;
}

/* Sums `kc` terms at a time, and adds those sums in order. `k` is at least 1, the rows of A are
 * contiguous, and there is no indirection or epilogue. The order within a block depends only on the
 * kernel, `m` and the block's length. */
typedef void tl_gemv_kernel(const tl_gemm_args *product, size_t kc);

typedef struct tl_gemv_kernels {
    /* Bit `m` is set if `wide` beats the default GEMM kernel on `m` rows and a few panels, of which
     * the last is partial. Up to TL_GEMV_ROWS it always does. */
    uint32_t ragged_row_counts;
    tl_gemv_kernel *narrow; /* keeps several accumulators for each column, in registers */
    tl_gemv_kernel *wide;   /* streams along the rows of B, with accumulators in L1 */
    void (*add)(size_t count, const float *sums, float *totals); /* totals += sums, for split-K */
} tl_gemv_kernels;

TL_FAMILY_BY_ISA(tl_gemv_kernels)

#endif
