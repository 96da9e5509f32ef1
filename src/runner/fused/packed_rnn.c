/* The operators tenlane.LSTM and tenlane.GRU, whose second input is a packed layer. */
#include "runner/layers/recurrent.h"

static tl_status open_rnn(tl_context *ctx, tl_step *step, void *state) {
    return tl_rnn_from_packed(ctx, (tl_rnn_cell)tl_code(step), tl_in(step, TL_RNN_W), state);
}

static void close_rnn(void *state) {
    tl_rnn_destroy(*(tl_rnn **)state);
}

static tl_status rnn(tl_context *ctx, tl_step *step) {
    return tl_run_onnx_rnn(ctx, step, (tl_rnn_cell)tl_code(step), *(tl_rnn *const *)tl_state(step));
}

#define ON_A_LAYER                                                     \
    .domain = TL_DOMAIN_TENLANE, .open = open_rnn, .close = close_rnn, \
    .state_size = sizeof(tl_rnn *)

const tl_operator tl_packed_rnn_operators[] = {
    TL_OPERATOR("LSTM", rnn, 2, 7, .outputs = 3, .code = TL_CELL_LSTM,
                .attributes = TL_LSTM_ATTRIBUTES, ON_A_LAYER),
    TL_OPERATOR("GRU", rnn, 2, 7, .outputs = 2, .code = TL_CELL_GRU,
                .attributes = TL_GRU_ATTRIBUTES, ON_A_LAYER),
    {0},
};
