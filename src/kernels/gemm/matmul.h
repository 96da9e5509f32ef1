/* Kernels for matrix products that pack nothing: dot products, integers and alpha-beta scaling. */
#ifndef TL_KERNELS_GEMM_MATMUL_H
#define TL_KERNELS_GEMM_MATMUL_H

#include "kernels/gemm/args.h"

/* C = A * B for a few contiguous rows of A, in f32 or i32, and a B of a narrower dtype. */
typedef void tl_narrow_gemv(const tl_gemm_args *args, int64_t b_column_stride);

typedef struct tl_narrow_kernels {
    /* For a B with contiguous columns. Up to `dot_terms` terms are summed as `dots` sums them. */
    tl_narrow_gemv *dots;
    /* For a B with contiguous rows. Each sum is one chain. */
    tl_narrow_gemv *gemv;
    void (*add)(size_t count, const void *sums, void *totals); /* totals += sums */
} tl_narrow_kernels;

typedef struct tl_matmul_kernels {
    /* GEMV on a transposed matrix: c[j] is the dot product of `a` and row j of `b`, for `n` rows of
     * `k` contiguous elements. */
    void (*dots)(size_t n, size_t k, const void *a, const void *b, int64_t b_row_stride, void *c);
    /* The same for two rows of A and C, or NULL where that would be no faster. */
    void (*dots_of_two_rows)(size_t n, size_t k, const void *a, int64_t a_row_stride, const void *b,
                             int64_t b_row_stride, void *c, int64_t c_row_stride);
    size_t dot_terms; /* in each block of its sums */

    /* GEMM on integers, which wrap. B is row-major, and there is no indirection or epilogue. */
    tl_gemm_kernel *multiply_integers;

    /* operands[0] = alpha * operands[0] + beta * operands[1]. The parameters are two doubles. */
    tl_map_kernel *axpby;

    tl_narrow_kernels narrow[TL_DTYPE_END]; /* by the dtype of B, in the 32-bit tables */
} tl_matmul_kernels;

TL_FAMILY_BY_WIDTH(tl_matmul_kernels)

#endif
