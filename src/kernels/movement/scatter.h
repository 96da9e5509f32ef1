/* Scatter-add kernels: they add elements to a row at given indices, in order. */
#ifndef TL_KERNELS_MOVEMENT_SCATTER_H
#define TL_KERNELS_MOVEMENT_SCATTER_H

#include "kernels/rows.h"

typedef struct tl_scatter_kernels {
    /* Operands, with any strides: the source, i64 indices, the row to add to. The parameter is the
     * largest valid index, as a uint64_t. */
    tl_row_kernel *add, *add_integers;
} tl_scatter_kernels;

TL_FAMILY_BY_WIDTH(tl_scatter_kernels)

#endif
