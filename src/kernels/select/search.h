/* Binary search, which is the same for every instruction set. */
#ifndef TL_KERNELS_SELECT_SEARCH_H
#define TL_KERNELS_SELECT_SEARCH_H

#include "kernels/rows.h"

typedef struct tl_search_parameters {
    tl_dtype dtype;
    int64_t length, step; /* of a sorted row: at least one element, and the bytes between them */
    bool right;
} tl_search_parameters;

/* Operands, with any strides: the i64 positions, the values, and for each value the first element
 * of its sorted row. */
tl_row_kernel tl_search_rows;

#endif
