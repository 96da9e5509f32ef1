/* The matrix transpose kernel, for 32-bit and 64-bit elements. */
#ifndef TL_KERNELS_MOVEMENT_TRANSPOSE_H
#define TL_KERNELS_MOVEMENT_TRANSPOSE_H

#include "kernels/family.h"

typedef struct tl_transpose_kernels {
    /* to[j][i] = from[i][j] for a `rows` x `columns` matrix. Row strides are in elements. */
    void (*transpose)(size_t rows, size_t columns, const void *from, int64_t from_stride, void *to,
                      int64_t to_stride);
} tl_transpose_kernels;

TL_FAMILY_BY_WIDTH(tl_transpose_kernels)

#endif
