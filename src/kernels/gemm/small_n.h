/* The f32 product for results with so few columns that the usual tile would leave lanes empty or
 * wait on its own sums. A vector holds four terms of each of a few columns. */
#ifndef TL_KERNELS_GEMM_SMALL_N_H
#define TL_KERNELS_GEMM_SMALL_N_H

#include "kernels/gemm/gemm.h"

enum { TL_QUAD = 4 };

typedef struct tl_small_n_kernels {
    size_t most_columns;

    /* Packs `k` terms of `n` columns, and returns the end of what it wrote. That is at most
     * `most_columns` elements for each term, once `k` is rounded up to a multiple of TL_QUAD. */
    float *(*pack)(size_t n, size_t k, const float *from, int64_t column_stride, int64_t step,
                   float *to);

    /* `b` has each tap packed in turn, and the elements of a row of `a` are adjacent. The order of
     * each sum depends on `k` and `taps` alone. */
    tl_gemm_kernel *multiply;
} tl_small_n_kernels;

TL_FAMILY_BY_ISA(tl_small_n_kernels)

#endif
