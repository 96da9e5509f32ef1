/* The gradient of one time step of an LSTM or GRU cell, for one sequence. */
#ifndef TL_KERNELS_NN_CELL_BACKWARD_H
#define TL_KERNELS_NN_CELL_BACKWARD_H

#include "kernels/nn/cell.h"

/* Every array is `units` elements for each of its parts. All but `kept` are gradients. */
typedef struct tl_cell_gradients {
    size_t units;
    const void *kept;   /* by the forward step */
    const void *output; /* may be NULL */
    /* Those of the new states, which are replaced by those of the old ones. The hidden state's then
     * lacks the part that flows through `weight_hh`. */
    void *hidden, *cell;
    /* Those of each GEMM's result, for every gate. In an LSTM the two are the same array. */
    void *from_input, *from_hidden;
} tl_cell_gradients;

typedef void tl_cell_backward_kernel(const tl_cell_gradients *step);

typedef struct tl_cell_backward_kernels {
    tl_cell_backward_kernel *lstm, *gru;
} tl_cell_backward_kernels;

TL_FAMILY_BY_WIDTH(tl_cell_backward_kernels)

#endif
