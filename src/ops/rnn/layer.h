/* An LSTM or GRU layer's settings, and the layout of its weights. The hidden units are cut into
 * blocks of `nr`, and the GEMM's columns are ordered so that all the gates of one block are side by
 * side. A time step can then finish one block at a time. The last block is not padded. */
#ifndef TL_OPS_RNN_LAYER_H
#define TL_OPS_RNN_LAYER_H

#include "ops/nn/layer.h"
#include "tenlane/rnn.h"

/* The weights of one layer in one direction, in the order of tl_rnn_create's list. */
enum { TL_WEIGHT_IH, TL_WEIGHT_HH, TL_BIAS_IH, TL_BIAS_HH, TL_TENSORS_PER_PASS };

typedef struct tl_rnn_settings {
    uint64_t inputs, hidden, layers;
    tl_rnn_cell cell;
    uint32_t flags;
    uint64_t format; /* of the packed matrices: a tl_weight_format, and f64 only in tl_rnn_apply */
} tl_rnn_settings;

struct tl_rnn {
    tl_layer base;
    tl_rnn_settings settings;
};

/* One layer in one direction. In each pair, side 0 is for the input and side 1 for the hidden
 * state. `matrix`, `bias` and `end` are offsets in bytes. */
typedef struct tl_rnn_pass {
    size_t nr, gates;
    size_t columns; /* the gates of all blocks */
    size_t row;     /* `columns`, rounded up to `nr`: the length of a bias, or of a row of sums */
    size_t k[2], matrix[2], bias[2];
    size_t end;
} tl_rnn_pass;

static inline tl_gemm_shape tl_rnn_shape(const tl_rnn_pass *pass, size_t side) {
    return (tl_gemm_shape){pass->columns, pass->k[side], 1};
}

static inline size_t tl_rnn_directions(const tl_rnn_settings *settings) {
    return settings->flags & TL_RNN_BIDIRECTIONAL ? 2 : 1;
}

static inline size_t tl_rnn_passes(const tl_rnn_settings *settings) {
    return settings->layers * tl_rnn_directions(settings);
}

/* No GEMM of any pass has more terms. */
static inline size_t tl_rnn_max_k(const tl_rnn_settings *settings) {
    return tl_max_size(settings->inputs, tl_rnn_directions(settings) * settings->hidden);
}

static inline size_t tl_rnn_gates(tl_rnn_cell cell) {
    return cell == TL_CELL_LSTM ? 4 : 3;
}

/* Checks a list of weights, which may have any of the `allowed` dtypes, and sets all of `settings`
 * but the format. */
tl_status tl_rnn_check_weights(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *const *weights,
                               size_t count, const tl_rnn_options *options, tl_dtypes allowed,
                               tl_rnn_settings *settings);

/* Passes are numbered as PyTorch numbers its states. `start` is the `end` of the one before. */
tl_rnn_pass tl_rnn_pass_at(const tl_gemm_config *gemm, const tl_rnn_settings *settings,
                           size_t number, size_t start);

/* Copies the rows of the block that starts at `unit` from `source`, `[gates * hidden, k]`, to
 * `target`, `[gates, units, k]`. Returns the block's shape as a B. */
tl_gemm_shape tl_rnn_gather_gates(tl_context *ctx, const tl_rnn_pass *pass, const tl_tensor *source,
                                  size_t unit, tl_dtype dtype, void *target);

/* Of all the passes. It saturates at SIZE_MAX. */
size_t tl_rnn_weight_bytes(const tl_gemm_config *gemm, const tl_rnn_settings *settings);

#endif
