/* One time step of an LSTM or GRU cell, for a block of hidden units. */
#ifndef TL_KERNELS_NN_CELL_H
#define TL_KERNELS_NN_CELL_H

#include "kernels/family.h"

/* The gates in PyTorch's order, and then what else a step keeps for its gradient. */
enum { TL_LSTM_INPUT, TL_LSTM_FORGET, TL_LSTM_CELL, TL_LSTM_OUTPUT, TL_LSTM_OLD_CELL };
enum { TL_GRU_RESET, TL_GRU_UPDATE, TL_GRU_NEW, TL_GRU_NEW_FROM_HIDDEN, TL_GRU_OLD_HIDDEN };
enum { TL_KEPT_PER_UNIT = 5 };

typedef struct tl_cell_step {
    size_t units;
    /* The pre-activations of each gate in turn, from each GEMM, with its bias. An LSTM reads only
     * `from_hidden`, which must hold the sum of the two. */
    const void *from_input, *from_hidden;
    const void *hidden;
    void *next_hidden;
    void *cell; /* updated in place */
    void *output;
    /* Only for the kernels that keep: TL_KEPT_PER_UNIT arrays, `kept_stride` elements apart. */
    void *kept;
    size_t kept_stride;
} tl_cell_step;

typedef void tl_cell_kernel(const tl_cell_step *step);

typedef struct tl_cell_kernels {
    tl_cell_kernel *lstm, *gru, *keeping_lstm, *keeping_gru;
} tl_cell_kernels;

TL_FAMILY_BY_WIDTH(tl_cell_kernels)

#endif
