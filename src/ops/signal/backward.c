/* The gradients of the Fourier transforms. Each is linear, so its gradient is its adjoint. */
#include "ops/scatter/scatter.h"
#include "ops/signal/stft.h"
#include "tape/rule.h"
#include "tensor/copy.h"
#include "tensor/view.h"

enum { X, WINDOW };

/* Writes the gradient of `x` to `y`. Neither that nor `gradient` is empty. */
typedef tl_status adjoint_fn(tl_context *ctx, const tl_node *node, const tl_tensor *gradient,
                             const tl_tensor *y);

static tl_status run_adjoint(tl_context *ctx, tl_node *node, adjoint_fn *adjoint) {
    const tl_tensor *x = tl_input(node, X), *gradient = tl_gradient(node, 0);
    tl_tensor *y;
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    TL_TRY(tl_result(ctx, tl_input_gradient(node, X),
                     &(tl_result_spec){x->dtype, x->shape, x->rank, .like = x}, &y));
    if (tl_count(y) == 0 || tl_count(gradient) == 0) {
        tl_fill_elements(ctx, 0, y);
        return TL_OK;
    }
    return adjoint(ctx, node, gradient, y);
}

static tl_status fft_adjoint(tl_context *ctx, const tl_node *node, const tl_tensor *gradient,
                             const tl_tensor *y) {
    const tl_dfts *dfts = tl_attributes(node);
    tl_dfts adjoint = {.count = dfts->count};
    tl_tensor cropped = *y;
    for (size_t i = 0; i < dfts->count; i++) {
        cropped.shape[dfts->steps[i].axis] = dfts->steps[i].inputs;
        adjoint.steps[i] = tl_adjoint_dft(&dfts->steps[dfts->count - 1 - i]);
    }
    if (tl_count(&cropped) != tl_count(y)) {
        tl_fill_elements(ctx, 0, y);
    }
    return tl_run_dfts(ctx, &adjoint, gradient, &cropped);
}

static tl_framing adjoint_framing(const tl_node *node) {
    tl_framing framing = *(const tl_framing *)tl_attributes(node);
    framing.dft = tl_adjoint_dft(&framing.dft);
    return framing;
}

/* Adds a reflected or replicated border of `padded` to the samples that it repeats. */
static tl_status add_border(tl_context *ctx, tl_pad_part border, const tl_tensor *padded,
                            tl_tensor *signal) {
    const tl_slicing source = border.source;
    const size_t axis = signal->rank - 2;
    const tl_tensor terms = tl_sliced(padded, axis, border.offset, source.count, 1);
    tl_tensor *indices;
    TL_TRY(tl_temporary(ctx, TL_I64, &source.count, 1, &indices));
    for (int64_t i = 0; i < source.count; i++) {
        ((int64_t *)indices->data)[i] = source.start + i * source.step;
    }
    return tl_op_index_add(ctx, signal, (int32_t)axis, indices, &terms, &signal);
}

static tl_status stft_adjoint(tl_context *ctx, const tl_node *node, const tl_tensor *gradient,
                              const tl_tensor *y) {
    const tl_framing framing = adjoint_framing(node);
    tl_tensor signal = tl_as_signal(&framing, y), *padded;
    const size_t axis = signal.rank - 2;
    const int64_t samples = signal.shape[axis];
    TL_TRY(tl_padded_signal(ctx, &framing, &signal, &padded));
    TL_TRY(tl_synthesise(ctx, &framing, tl_input(node, WINDOW), gradient, padded));
    const tl_tensor inside = tl_sliced(padded, axis, framing.margin, samples, 1);
    tl_copy_elements(ctx, &inside, &signal);
    if (framing.pad_mode == TL_PAD_CONSTANT) {
        return TL_OK;
    }
    TL_TRY(add_border(ctx, tl_stft_part(&framing, TL_PAD_BEFORE, samples), padded, &signal));
    return add_border(ctx, tl_stft_part(&framing, TL_PAD_AFTER, samples), padded, &signal);
}

static tl_status istft_adjoint(tl_context *ctx, const tl_node *node, const tl_tensor *gradient,
                               const tl_tensor *y) {
    const tl_framing framing = adjoint_framing(node);
    const tl_tensor signal = tl_as_signal(&framing, gradient), *window = tl_input(node, WINDOW);
    const size_t axis = signal.rank - 2;
    const int64_t count = tl_min_int(signal.shape[axis], framing.samples - framing.margin);
    tl_tensor *padded;
    TL_TRY(tl_padded_signal(ctx, &framing, &signal, &padded));
    const tl_tensor head = tl_sliced(&signal, axis, 0, count, 1);
    tl_tensor part = tl_sliced(padded, axis, framing.margin, count, 1);
    tl_fill_elements(ctx, 0, padded);
    tl_copy_elements(ctx, &head, &part);
    TL_TRY(tl_divide_by_envelope(ctx, &framing, window, &part));
    return tl_analyse(ctx, &framing, window, padded, y);
}

static tl_status fft_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "fft_backward", run_adjoint(ctx, node, fft_adjoint));
}

static tl_status stft_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "stft_backward", run_adjoint(ctx, node, stft_adjoint));
}

static tl_status istft_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "istft_backward", run_adjoint(ctx, node, istft_adjoint));
}

const tl_rule tl_fft_rule = {.backward = fft_backward};
const tl_rule tl_stft_rule = {
    .backward = stft_backward, .saves = TL_INPUT(WINDOW), .constants = TL_INPUT(WINDOW)};
const tl_rule tl_istft_rule = {
    .backward = istft_backward, .saves = TL_INPUT(WINDOW), .constants = TL_INPUT(WINDOW)};
