/* Row kernels that only load and store, and so are the same for every instruction set. */
#ifndef TL_KERNELS_MOVEMENT_MOVE_H
#define TL_KERNELS_MOVEMENT_MOVE_H

#include "kernels/rows.h"

typedef struct tl_gather_parameters {
    size_t size;        /* of an element */
    int64_t index_step; /* the bytes in x from one index to the next */
    uint64_t last_index;
} tl_gather_parameters;

/* Operands, with any strides: the result, x at index 0, i64 indices. */
tl_row_kernel tl_gather_rows;

typedef struct tl_put_parameters {
    size_t size; /* of an element */
    uint64_t last_index, last_slot;
} tl_put_parameters;

/* `y[indices[i]] = values[slots[i]]`. Operands, with any strides: i64 indices, i64 slots, the
 * values and y. */
tl_row_kernel tl_put_rows;

/* For each index, the position of its first occurrence in its row. Operands: the indices and the
 * result, both i64. The parameter is the largest valid index, as a uint64_t. */
tl_row_kernel tl_first_occurrence_rows;
size_t tl_first_occurrence_scratch(size_t length);

typedef struct tl_triangle_parameters {
    size_t size; /* of an element */
    bool lower;
} tl_triangle_parameters;

/* Operands: x, the result, and each row's i64 count of columns left of the diagonal boundary, at
 * most the length. */
tl_row_kernel tl_triangle_rows;

#endif
