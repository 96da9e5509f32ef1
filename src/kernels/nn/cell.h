/* One time step of an LSTM or GRU cell on f32, for a block of hidden units. */
#ifndef TL_KERNELS_NN_CELL_H
#define TL_KERNELS_NN_CELL_H

#include "kernels/family.h"

typedef struct tl_cell_step {
    /* The gates follow each other in PyTorch's order, `gate_stride` elements apart. That is a
     * multiple of the vector's lanes, and every array but `output` is padded to it. */
    size_t units, gate_stride;
    /* The gates' pre-activations from each GEMM, with its bias. An LSTM reads only `from_hidden`,
     * which must hold the sum of the two. */
    const float *from_input, *from_hidden;
    const float *hidden;
    float *next_hidden;
    float *cell; /* updated in place */
    float *output;
} tl_cell_step;

typedef struct tl_cell_kernels {
    void (*lstm)(const tl_cell_step *step);
    void (*gru)(const tl_cell_step *step);
} tl_cell_kernels;

TL_FAMILY_BY_ISA(tl_cell_kernels)

#endif
