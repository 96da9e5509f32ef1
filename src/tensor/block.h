/* Copying a small matrix between any strides and dtypes, on the calling thread. */
#ifndef TL_TENSOR_BLOCK_H
#define TL_TENSOR_BLOCK_H

#include "kernels/rows.h"

/* For rows shorter than this, a kernel call for each costs more than the work on it. */
enum { TL_SHORT_ROW = 16 };

typedef struct tl_copy_side {
    tl_row_operand at;
    tl_dtype dtype;
} tl_copy_side;

/* Copies and casts `count` rows of `length` elements. The two sides do not overlap. */
void tl_copy_block(tl_isa isa, size_t count, size_t length, tl_copy_side from, tl_copy_side to);

#endif
