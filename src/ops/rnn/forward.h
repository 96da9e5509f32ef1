/* Running a recurrent layer, whether it was prepared or packed for this call, and what the call
 * leaves for its gradient. */
#ifndef TL_OPS_RNN_FORWARD_H
#define TL_OPS_RNN_FORWARD_H

#include "ops/rnn/layer.h"
#include "tensor/view.h"

enum { TL_HIDDEN, TL_CELL };

/* The arguments of tl_rnn_forward. The pairs are the hidden and the cell state. */
typedef struct tl_rnn_call {
    const tl_tensor *x, *lengths, *first[2];
    tl_tensor **result, **last[2];
} tl_rnn_call;

/* A layer with no packed tensor is that of tl_rnn_apply. */
tl_status tl_rnn_run(tl_context *ctx, const tl_rnn *layer, const tl_rnn_call *call);

/* A recorded call's inputs are these, and the results are in the order of the first three. */
enum { TL_RNN_X, TL_RNN_STATES, TL_RNN_WEIGHTS = TL_RNN_STATES + 2 };

/* What it keeps. */
enum {
    TL_RNN_KEPT_GATES, /* `[passes, steps, batch, TL_KEPT_PER_UNIT * hidden]` */
    /* A prepared layer's packed tensor. For plain weights, the inputs of all layers but the first,
     * `[layers - 1, steps, batch, directions * hidden]`. */
    TL_RNN_KEPT_LAYERS,
    TL_RNN_KEPT_LENGTHS, /* if there are any, as contiguous i64 */
};

/* Its attributes. */
typedef struct tl_rnn_record {
    tl_rnn_settings settings;
    const tl_gemm_config *gemm; /* NULL for plain weights */
    size_t offset;              /* of the weights in the packed tensor */
} tl_rnn_record;

/* A view of an input or a result as `[steps, batch, ...]`. */
static inline tl_tensor tl_time_major(const tl_rnn_settings *settings, const tl_tensor *x) {
    return x->rank == 2 ? tl_unsqueezed(x, 1)
                        : tl_transposed(x, 0, (settings->flags & TL_RNN_BATCH_FIRST) != 0);
}

#endif
