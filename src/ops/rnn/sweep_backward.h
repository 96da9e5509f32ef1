/* Backpropagation through time, in one recurrent layer and one direction. */
#ifndef TL_OPS_RNN_SWEEP_BACKWARD_H
#define TL_OPS_RNN_SWEEP_BACKWARD_H

#include "gemm/packed_backward.h"
#include "ops/rnn/layer.h"

/* All the tensors are gradients, and have contiguous rows. */
typedef struct tl_rnn_unwinding {
    tl_rnn_cell cell;
    bool backwards; /* the direction that the forward pass took */
    size_t steps, batch, hidden;
    const int64_t *lengths; /* may be NULL */
    const char *kept;       /* by tl_rnn_sweep */
    tl_repacker *weight_hh;
    const tl_tensor *output; /* `[steps, batch, hidden]`, or NULL */
    /* Those of the final states, `[batch, hidden]`, which are replaced by those of the initial
     * ones.
     */
    tl_tensor states[2];
    bool wants_initial_hidden; /* if not, that one is left unfinished */
    /* These are set to the gradients of the projections of the input and of the hidden state,
     * `[steps * batch, gates * hidden]`. In an LSTM the two are the same tensor. */
    tl_tensor projections[2];
} tl_rnn_unwinding;

void tl_rnn_sweep_backward(tl_context *ctx, const tl_rnn_unwinding *pass);

#endif
