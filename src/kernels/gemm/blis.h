/* BLIS's matrix-product microkernels, where the build found them. */
#ifndef TL_KERNELS_GEMM_BLIS_H
#define TL_KERNELS_GEMM_BLIS_H

#include "kernels/family.h"

typedef struct tl_blis_kernel {
    const char *name;
    size_t mr, nr;
    /* The fewest rows for which it beats Tenlane's kernel: of a row-major `a`, and of any other. */
    size_t least_rows, least_strided_rows;

    /* c = a * b, or c += a * b, for a tile of `m` <= mr rows and `n` <= nr columns. `a` is `k`
     * columns of mr elements, and `b` is `k` rows of nr. Both are aligned, and followed by a spare
     * panel, because the kernels load ahead. The strides of `c` are in elements. */
    void (*multiply)(size_t m, size_t n, size_t k, const void *a, const void *b, bool accumulate,
                     void *c, int64_t row_stride, int64_t column_stride);
} tl_blis_kernel;

/* The kernel for f32 or f64, or NULL if there is none for this instruction set. */
const tl_blis_kernel *tl_blis_kernel_for(tl_isa isa, tl_dtype dtype);

#endif
