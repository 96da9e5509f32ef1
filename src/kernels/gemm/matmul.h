/* Kernels for matrix products that pack nothing: dot products, integers and alpha-beta scaling. */
#ifndef TL_KERNELS_GEMM_MATMUL_H
#define TL_KERNELS_GEMM_MATMUL_H

#include "kernels/gemm/args.h"

typedef struct tl_matmul_kernels {
    /* GEMV on a transposed matrix: c[j] is the dot product of `a` and row j of `b`, for `n` rows of
     * `k` contiguous elements. */
    void (*dots)(size_t n, size_t k, const void *a, const void *b, int64_t b_row_stride, void *c);

    /* GEMM on integers, which wrap. B is row-major, and there is no indirection or epilogue. */
    tl_gemm_kernel *multiply_integers;

    /* operands[0] = alpha * operands[0] + beta * operands[1]. The parameters are two doubles. */
    tl_map_kernel *axpby;
} tl_matmul_kernels;

TL_FAMILY_BY_WIDTH(tl_matmul_kernels)

#endif
