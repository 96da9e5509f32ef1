/* DynamicQuantizeLSTM: an LSTM whose weights are bytes, `[directions, inputs, gates]`. The whole
 * input is quantised as by DynamicQuantizeLinear, and so is the hidden state at each step. */
#include "ops/int8/forward.h"
#include "runner/layers/cells.h"
#include "runner/layers/recurrent.h"
#include "runner/quantized/affine.h"

#include <math.h>

/* After LSTM's inputs come a scale and a zero point for W, and then for R. */
enum { W_SCALE = TL_RNN_PEEPHOLES + 1, INPUTS = W_SCALE + 4, MATRICES = 2, DIRECTIONS = 2 };

typedef struct layers {
    tl_int8_layer *of[MATRICES][DIRECTIONS];
} layers;

static tl_status multiply(tl_context *ctx, const tl_int8_layer *layer, const tl_tensor *x,
                          const tl_tensor *bias, tl_tensor **result) {
    tl_int8_call call = {
        .residual = bias, .low = -INFINITY, .high = INFINITY, .output = tl_unquantized(TL_F32)};
    const tl_tensor *bytes;
    TL_TRY(tl_quantize_temporary(ctx, x, &call.input, &bytes));
    return tl_int8_multiply(ctx, layer, bytes, &call, result);
}

static tl_status project(tl_context *ctx, const void *user, size_t matrix, size_t direction,
                         const tl_tensor *x, const tl_tensor *bias, tl_tensor **result) {
    const layers *packed = user;
    return TL_CALL(ctx, "project", multiply(ctx, packed->of[matrix][direction], x, bias, result));
}

static tl_status pack(tl_context *ctx, const tl_step *step, size_t matrix, int64_t direction,
                      tl_int8_layer **out) {
    const tl_tensor *w = tl_in(step, TL_RNN_W + matrix);
    tl_tensor parts[2], values = tl_selected(w, 0, direction);
    for (size_t i = 0; i < 2; i++) {
        const tl_tensor *given = tl_in(step, W_SCALE + 2 * matrix + i);
        TL_REQUIRE(ctx, given != NULL && given->rank > 0 && given->shape[0] == w->shape[0],
                   TL_ERR_SHAPE, "each direction needs scales and zero points");
        parts[i] = tl_selected(given, 0, direction);
    }
    values = tl_int8_matrix_as_filters(&values);
    return tl_int8_create(ctx, &(tl_int8_weights){&values, &parts[1], &parts[0], .groups = 1}, out);
}

static tl_status pack_and_run(tl_context *ctx, tl_step *step, layers *packed) {
    tl_tensor shapes[MATRICES];
    for (size_t matrix = 0; matrix < MATRICES; matrix++) {
        const tl_tensor *w = tl_in(step, TL_RNN_W + matrix);
        TL_TRY(tl_check_rank(ctx, matrix == 0 ? "W" : "R", w, 3, 3));
        shapes[matrix] = tl_transposed(w, 1, 2);
        shapes[matrix].dtype = TL_F32;
        for (int64_t direction = 0; direction < w->shape[0] && direction < DIRECTIONS;
             direction++) {
            TL_TRY(TL_CALL(ctx, "pack",
                           pack(ctx, step, matrix, direction, &packed->of[matrix][direction])));
        }
    }
    return tl_run_onnx_cells(ctx, step, TL_CELL_LSTM, &shapes[0], &shapes[1],
                             &(tl_projection){project, packed});
}

static tl_status lstm(tl_context *ctx, tl_step *step) {
    layers packed = {0};
    const tl_status status = pack_and_run(ctx, step, &packed);
    for (size_t i = 0; i < (size_t)MATRICES * DIRECTIONS; i++) {
        tl_layer_destroy((tl_layer *)packed.of[i / DIRECTIONS][i % DIRECTIONS]);
    }
    return status;
}

const tl_operator tl_quantized_lstm_operators[] = {
    TL_OPERATOR("DynamicQuantizeLSTM", lstm, 3, INPUTS, .outputs = 3, .domain = TL_DOMAIN_MICROSOFT,
                .code = TL_CELL_LSTM, .attributes = TL_LSTM_ATTRIBUTES, .check = tl_check_onnx_rnn),
    {0},
};
