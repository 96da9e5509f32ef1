/* Running a kernel over the rows of tensors of any strides and dtypes, on the context's threads.
 * A row is all the elements along some axes, in row-major order, at one position of the others. */
#ifndef TL_TENSOR_ROWS_H
#define TL_TENSOR_ROWS_H

#include "kernels/rows.h"
#include "tensor/axes.h"
#include "tensor/map.h"

/* In place of an operand's dtype: the kernel takes the tensor with its own dtype and strides, and
 * no buffer. Its rows must be along a single axis. */
enum { TL_KEEP_STRIDES = 0 };

typedef struct tl_row_job {
    /* Sees each row as contiguous elements of the dtype that it asks for. Any other operand is
     * copied through a buffer. */
    tl_row_kernel *kernel;
    /* May be NULL. The same computation vectorised across rows, for data in which consecutive rows,
     * not consecutive elements, are adjacent in memory, as along axis 0 of a row-major matrix. It
     * is chosen when the first operand is laid out that way, or has short rows. */
    tl_row_kernel *across;
    /* Whether `across` reads the first operand in place even if its rows span two axes. */
    bool across_takes_runs;
    const void *parameters;
    double element_cycles; /* a rough cost for each element of the first operand */
    size_t scratch_bytes;  /* for `kernel` */
    size_t across_scratch_bytes;
    tl_axes axes;
    /* Unless zero, longer rows are cut into pieces of this length, which run independently. Another
     * operand's rows are then as long as the first's, or have one element, or one for each piece.
     */
    size_t piece_length;
    /* Unless zero, how many rows to give the kernel at once where no operand needs a buffer. */
    size_t tile, across_tile;
    /* All have the same rank. On the axes outside `axes`, the others broadcast to the first. Any
     * but the first may have a NULL tensor. */
    tl_map_operand operands[TL_MAX_OPERANDS];
} tl_row_job;

/* Fails only for lack of memory, and then before anything is written. */
tl_status tl_for_each_row(tl_context *ctx, const tl_row_job *job);

#endif
