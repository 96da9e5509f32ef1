/* What LSTM and GRU share with the operators that replace them when their weights are packed. */
#ifndef TL_RUNNER_LAYERS_RECURRENT_H
#define TL_RUNNER_LAYERS_RECURRENT_H

#include "runner/layers/cells.h"

#define TL_RNN_ATTRIBUTES                                                      \
    "activation_alpha:F activation_beta:F activations:S clip:f hidden_size:i " \
    "direction:s=forward|reverse|bidirectional layout:i"
#define TL_LSTM_ATTRIBUTES TL_RNN_ATTRIBUTES " input_forget:i"
#define TL_GRU_ATTRIBUTES TL_RNN_ATTRIBUTES " linear_before_reset:i"

/* The inputs of RNN, LSTM and GRU. */
enum {
    TL_RNN_X,
    TL_RNN_W,
    TL_RNN_R,
    TL_RNN_B,
    TL_RNN_LENGTHS,
    TL_RNN_HIDDEN,
    TL_RNN_CELL,
    TL_RNN_PEEPHOLES
};

/* Whether a tl_rnn computes the node that has these attributes, if it has no peepholes. */
bool tl_is_usual_rnn(tl_rnn_cell cell, const tl_attribute *attributes, size_t count);

/* Packs the weights of such a node. `b` may be NULL. Of the options, which may be NULL too, it sets
 * TL_RNN_BIDIRECTIONAL itself. */
tl_status tl_pack_onnx_rnn(tl_context *ctx, tl_rnn_cell cell, const tl_attribute *attributes,
                           size_t count, const tl_tensor *w, const tl_tensor *r, const tl_tensor *b,
                           const tl_rnn_options *options, tl_rnn **out);

/* Runs a step on that layer. The step has the node's outputs, its attributes `direction` and
 * `layout`, and its inputs in their places, of which W, R and B are not read. */
tl_status tl_run_onnx_rnn(tl_context *ctx, tl_step *step, tl_rnn_cell cell, const tl_rnn *layer);

/* The check and the run of RNN, LSTM and GRU, with these weights in place of the step's. The
 * operator's `code` is its cell. */
tl_status tl_check_onnx_rnn(tl_context *ctx, tl_step *step);
tl_status tl_run_onnx_cells(tl_context *ctx, tl_step *step, tl_rnn_cell cell, const tl_tensor *w,
                            const tl_tensor *r, const tl_projection *projection);

#endif
