/* Running a kernel over the rows of tensors of any strides and dtypes, on the context's threads.
 * A row is all the elements along some axes, in row-major order, at one position of the others. */
#ifndef TL_TENSOR_ROWS_H
#define TL_TENSOR_ROWS_H

#include "kernels/rows.h"
#include "tensor/axes.h"
#include "tensor/map.h"

/* In place of an operand's dtype: the kernel takes it with the strides that it has. Its rows must
 * lie along one axis. */
enum { TL_KEEP_STRIDES = 0 };

typedef struct tl_row_job {
    /* Sees each row as adjacent elements of the dtype that it asked for. An operand that is not so
     * goes through a buffer. */
    tl_row_kernel *kernel;
    /* May be NULL. Does the same work where the rows, and not their elements, are adjacent. It is
     * chosen when the first operand lies that way, or has short rows. */
    tl_row_kernel *across;
    const void *parameters;
    double element_cycles; /* a rough cost for each element of the first operand */
    size_t scratch_bytes;  /* for `kernel` */
    size_t across_scratch_bytes;
    tl_axes axes;
    /* Unless zero, longer rows are cut into pieces of this length, which run independently. Another
     * operand's rows are then as long as the first's, or have one element, or one for each piece.
     */
    size_t piece_length;
    /* All have one rank. Off the rows' axes, the others broadcast to the first. Any but the first
     * may be absent. */
    tl_map_operand operands[TL_MAX_OPERANDS];
} tl_row_job;

/* Fails only for want of buffers or scratch, and then before anything is written. */
tl_status tl_for_each_row(tl_context *ctx, const tl_row_job *job);

#endif
