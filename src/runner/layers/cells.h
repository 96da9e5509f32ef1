/* Recurrent cells with every attribute that ONNX has, a step at a time. */
#ifndef TL_RUNNER_LAYERS_CELLS_H
#define TL_RUNNER_LAYERS_CELLS_H

#include "runner/layers/compose.h"

/* The cell of the operator RNN. */
enum { TL_CELL_PLAIN = 0 };

static inline int64_t tl_gates_of(tl_rnn_cell cell) {
    return cell == TL_CELL_LSTM ? 4 : cell == TL_CELL_GRU ? 3 : 1;
}

/* The number of activation functions that one direction has. */
static inline size_t tl_activations_of(tl_rnn_cell cell) {
    return cell == TL_CELL_LSTM ? 3 : cell == TL_CELL_GRU ? 2 : 1;
}

/* The inputs of tl_rnn_forward. All but `lengths` point into `views`, or are NULL. */
typedef struct tl_sequences {
    const tl_tensor *x, *lengths, *hidden, *cell;
    tl_tensor views[3];
} tl_sequences;

/* Checks the step's activations and its clip. */
tl_status tl_check_cell(tl_context *ctx, const tl_step *step, tl_rnn_cell cell, size_t directions);

/* Stands in for the products of an LSTM: `x * matrix + bias`, where matrix 0 is W and 1 is R. */
typedef struct tl_projection {
    tl_status (*run)(tl_context *ctx, const void *user, size_t matrix, size_t direction,
                     const tl_tensor *x, const tl_tensor *bias, tl_tensor **result);
    const void *user;
} tl_projection;

/* Gives the results of tl_rnn_forward. `weights` is W, R and B, whose shapes are checked, and P.
 * Unless `projection` is NULL, the elements of W and R are not read. */
tl_status tl_step_cells(tl_context *ctx, tl_step *step, tl_rnn_cell cell,
                        const tl_tensor *const weights[4], const tl_projection *projection,
                        const tl_sequences *in, tl_tensor **const results[3]);

#endif
