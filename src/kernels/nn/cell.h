/* One step of a recurrent cell on f32, for one panel of hidden units. Each gate's values are one
 * panel wide, and the gates follow each other in PyTorch's order. */
#ifndef TL_KERNELS_NN_CELL_H
#define TL_KERNELS_NN_CELL_H

#include "kernels/family.h"

typedef struct tl_cell_step {
    size_t units; /* at most a panel; only `output` is not padded to one */
    /* The gates' two sums, each with its bias. An LSTM has the first added to the second. */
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
