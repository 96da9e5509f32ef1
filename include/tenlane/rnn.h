/* LSTM and GRU layers: with weights that are packed once at creation, or on plain tensors. */
#ifndef TENLANE_RNN_H
#define TENLANE_RNN_H

#include "bundle.h"
#include "quantized.h"
#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `torch.nn.LSTM` or `torch.nn.GRU` with packed weights. It is immutable, so any number of threads
 * may use it at once.
 */
typedef struct tl_rnn tl_rnn;

/** The kind of recurrent cell. */
typedef uint32_t tl_rnn_cell;

/** Long short-term memory. Its 4 gates are input, forget, cell and output. */
#define TL_CELL_LSTM 1
/** The gated recurrent unit. Its 3 gates are reset, update and new. */
#define TL_CELL_GRU 2

/** Recurrent flag: each layer also runs backwards, and the two outputs are concatenated. */
#define TL_RNN_BIDIRECTIONAL 1
/** Recurrent flag: `x` and the result are `[batch, steps, ...]`. The states are not affected. */
#define TL_RNN_BATCH_FIRST 2
/** Recurrent flag: as `TL_LINEAR_BF16_DOT`, for the matrices. The states themselves stay f32. */
#define TL_RNN_BF16_DOT 4

/** The maximum number of stacked layers. */
#define TL_MAX_RNN_LAYERS 64

/** Options for making a layer, and for `tl_rnn_apply`. Zero is each field's default. */
typedef struct tl_rnn_options {
    /** `sizeof(tl_rnn_options)`. */
    size_t size;
    /** A combination of the `TL_RNN_` flags. */
    uint64_t flags;
    /**
     * Quantises the matrices. The input and the hidden state are then quantised at each step; the
     * biases, the gates and the states themselves stay f32.
     */
    tl_quantization quantization;
    /** Must be zero. */
    uint32_t reserved;
} tl_rnn_options;

/**
 * Packs a copy of `weights`, which has four tensors for each layer and, within it, each direction:
 * `weight_ih`, `[gates * hidden, inputs]`; `weight_hh`, `[gates * hidden, hidden]`; and `bias_ih`
 * and `bias_hh`, `[gates * hidden]` or NULL. Any floating dtype is accepted. If the matrices are
 * all f16 or all bf16 they stay so, and give the same results as their values in f32. Otherwise
 * they are stored as f32.
 */
tl_status tl_rnn_create(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *const *weights,
                        size_t weight_count, const tl_rnn_options *options, tl_rnn **out);

/**
 * As `tl_rnn_create`, from a PyTorch checkpoint, where the weights are named `prefix` (such as
 * `lstm.`) and then `weight_ih_l0`, `bias_hh_l1_reverse` and so on. The names determine how many
 * layers there are, and whether they are bidirectional. Fails with `TL_ERR_NOT_FOUND` if a layer or
 * a direction lacks a weight.
 */
tl_status tl_rnn_from_bundle(tl_context *ctx, tl_rnn_cell cell, const tl_bundle *bundle,
                             const char *prefix, const tl_rnn_options *options, tl_rnn **out);

/**
 * Runs the layer on f32 `x`, `[steps, batch, inputs]`, and returns the last layer's output at each
 * step in `result`, `[steps, batch, directions * hidden]`. A single sequence may leave out the
 * batch axis everywhere. All but `x` and `result` may be NULL.
 *
 * `lengths`, `[batch]` of an integer dtype, holds each sequence's length. Steps past it do not
 * affect the results, and their output is zero.
 *
 * `hidden` and `cell`, `[layers * directions, batch, hidden]`, are the initial states, and NULL
 * means zeros. `hidden_result` and `cell_result` receive the final states, as `result` does, and
 * may be the same tensors, for streaming. A GRU has no cell state.
 */
tl_status tl_rnn_forward(tl_context *ctx, const tl_rnn *layer, const tl_tensor *x,
                         const tl_tensor *lengths, const tl_tensor *hidden, const tl_tensor *cell,
                         tl_tensor **result, tl_tensor **hidden_result, tl_tensor **cell_result);

/**
 * As `tl_rnn_forward`, on plain `weights` in the order of `tl_rnn_create`. It suits weights that
 * change, as in training. All but `lengths` have one dtype, f32 or f64, and f32 gives the bits of a
 * layer. It takes neither `quantization` nor `TL_RNN_BF16_DOT`.
 */
tl_status tl_rnn_apply(tl_context *ctx, const tl_tensor *x, const tl_tensor *const *weights,
                       size_t weight_count, const tl_tensor *lengths, const tl_tensor *hidden,
                       const tl_tensor *cell, tl_rnn_cell kind, const tl_rnn_options *options,
                       tl_tensor **result, tl_tensor **hidden_result, tl_tensor **cell_result);

/**
 * The whole layer, options included, as a read-only u8 vector that shares the layer's memory. Put
 * it in a bundle, and other processes can open the layer with no copy and no packing. Only this
 * release can use it, so files and persistent segments refuse it with `TL_ERR_UNSUPPORTED`.
 */
tl_status tl_rnn_packed(tl_context *ctx, const tl_rnn *layer, tl_tensor **out);

/**
 * Opens a layer from the result of `tl_rnn_packed`. A tensor from a bundle is used in place, and
 * any other is copied. Fails with `TL_ERR_VERSION` if it was packed by another release or for
 * another instruction set, and with `TL_ERR_FORMAT` if it is not a layer of this `cell`.
 */
tl_status tl_rnn_from_packed(tl_context *ctx, tl_rnn_cell cell, const tl_tensor *packed,
                             tl_rnn **out);

/** Destroys the layer. No call may be using it. */
void tl_rnn_destroy(tl_rnn *layer);

#ifdef __cplusplus
}
#endif

#endif
