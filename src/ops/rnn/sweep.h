/* Taking a batch of sequences through one recurrent layer in one direction. */
#ifndef TL_OPS_RNN_SWEEP_H
#define TL_OPS_RNN_SWEEP_H

#include "gemm/partition.h"
#include "ops/rnn/layer.h"

typedef struct tl_rnn_sequence {
    const tl_rnn *layer;
    size_t size; /* of an element */
    size_t steps, batch;
    const int64_t *lengths;      /* may be NULL */
    tl_tensor first[2], last[2]; /* a state that is not given, or not wanted, has no data */

    size_t batch_parts; /* 1, or the parts that threads each take through all the steps */
    size_t chunk_steps;
    /* The input projection of one chunk of steps: of each thread's part, or of the whole batch. */
    tl_thread_scratch from_input;
    size_t state_row;        /* the hidden size, rounded up to `nr` */
    char *hidden[2];         /* double-buffered: each step reads one and writes the other */
    char *cell;              /* NULL for a GRU */
    tl_thread_scratch gates; /* the hidden state's projection for a few blocks of units */
    tl_thread_scratch gemm_scratch;
} tl_rnn_sequence;

/* `x` and `y` are row-major `[steps, batch, ...]`. Unless `kept` is NULL, it gets what the gradient
 * needs, `[steps, batch, TL_KEPT_PER_UNIT, hidden]`, for the steps within each length. */
void tl_rnn_sweep(tl_context *ctx, const tl_rnn_sequence *sequence, const tl_rnn_pass *pass,
                  bool backwards, const void *x, void *y, void *kept);

#endif
