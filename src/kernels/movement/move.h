/* Row kernels that only load and store, and so are the same for every instruction set. */
#ifndef TL_KERNELS_MOVEMENT_MOVE_H
#define TL_KERNELS_MOVEMENT_MOVE_H

#include "kernels/rows.h"

#include <stdatomic.h>

typedef struct tl_gather_parameters {
    size_t size;        /* of an element */
    int64_t index_step; /* the bytes in x from one index to the next */
    uint64_t last_index;
    /* Unless NULL, it is set if an index is out of range. Relaxed is enough: it is read after the
     * parallel loop has ended. */
    atomic_bool *strayed;
} tl_gather_parameters;

/* Operands, with any strides: the result, x at index 0, i64 indices. */
tl_row_kernel tl_gather_rows;

typedef struct tl_triangle_parameters {
    size_t size; /* of an element */
    bool lower;
} tl_triangle_parameters;

/* Operands: x, the result, and each row's i64 count of columns left of the diagonal boundary, at
 * most the length. */
tl_row_kernel tl_triangle_rows;

#endif
