/* The short-time Fourier transform, and its inverse. */
#include "ops/signal/stft.h"

#include "core/options.h"
#include "ops/math/elementwise.h"
#include "tape/record.h"
#include "tenlane/fft.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <math.h>

tl_tensor tl_as_signal(const tl_framing *framing, const tl_tensor *x) {
    return framing->is_complex ? *x : tl_unsqueezed(x, x->rank);
}

tl_status tl_padded_signal(tl_context *ctx, const tl_framing *framing, const tl_tensor *signal,
                           tl_tensor **padded) {
    tl_tensor shaped = *signal;
    shaped.shape[shaped.rank - 2] = framing->samples;
    return tl_temporary(ctx, tl_compute_dtype(signal->dtype), shaped.shape, shaped.rank, padded);
}

/* The overlapping view `[..., frames, length, parts]`. */
static tl_tensor frames_of(const tl_framing *framing, const tl_tensor *padded) {
    const size_t axis = padded->rank - 2;
    const tl_tensor starts = tl_sliced(padded, axis, 0, framing->frames, framing->hop);
    tl_tensor frames = tl_unsqueezed(&starts, axis + 1);
    frames.shape[axis + 1] = framing->dft.length;
    frames.strides[axis + 1] = padded->strides[axis];
    return frames;
}

/* The caller's window as a column of a frame's length. */
static tl_status whole_window(tl_context *ctx, const tl_framing *framing, const tl_tensor *window,
                              tl_dtype dtype, tl_tensor **column) {
    const int64_t length = framing->dft.length;
    TL_TRY(tl_temporary(ctx, dtype, (int64_t[]){length, 1}, 2, column));
    tl_fill_elements(ctx, window == NULL, *column);
    if (window != NULL) {
        tl_tensor middle =
            tl_sliced(*column, 0, (length - window->shape[0]) / 2, window->shape[0], 1);
        middle.rank = 1;
        tl_copy_elements(ctx, window, &middle);
    }
    return TL_OK;
}

/* Transforms between `frames` and the caller's `spectrum`, in the direction of the framing. */
static tl_status transform(tl_context *ctx, const tl_framing *framing, tl_tensor frames,
                           const tl_tensor *spectrum) {
    const tl_dft *dft = &framing->dft;
    const tl_tensor bins = tl_transposed(spectrum, dft->axis - 1, dft->axis);
    frames.rank -= !framing->is_complex;
    return dft->inverse ? tl_run_dft(ctx, dft, &bins, &frames)
                        : tl_run_dft(ctx, dft, &frames, &bins);
}

tl_status tl_analyse(tl_context *ctx, const tl_framing *framing, const tl_tensor *window,
                     const tl_tensor *padded, const tl_tensor *spectrum) {
    const tl_tensor frames = frames_of(framing, padded);
    tl_tensor *column, *windowed;
    TL_TRY(whole_window(ctx, framing, window, padded->dtype, &column));
    TL_TRY(tl_temporary(ctx, frames.dtype, frames.shape, frames.rank, &windowed));
    TL_TRY(tl_op_binary(ctx, TL_BINARY_MULTIPLY, &frames, column, &windowed));
    return transform(ctx, framing, *windowed, spectrum);
}

/* One hop's worth of each frame overlaps no other, so those are added at once. */
static tl_status overlap_add(tl_context *ctx, const tl_framing *framing, const tl_tensor *frames,
                             const tl_tensor *padded) {
    const tl_tensor sums = frames_of(framing, padded);
    const size_t axis = sums.rank - 2;
    tl_fill_elements(ctx, 0, padded);
    for (int64_t start = 0, count; start < sums.shape[axis]; start += count) {
        count = tl_min_int(framing->hop, sums.shape[axis] - start);
        const tl_tensor term = tl_sliced(frames, axis, start, count, 1);
        tl_tensor sum = tl_sliced(&sums, axis, start, count, 1);
        TL_TRY(tl_op_binary(ctx, TL_BINARY_ADD, &sum, &term, &(tl_tensor *){&sum}));
    }
    return TL_OK;
}

tl_status tl_synthesise(tl_context *ctx, const tl_framing *framing, const tl_tensor *window,
                        const tl_tensor *spectrum, const tl_tensor *padded) {
    const tl_tensor shaped = frames_of(framing, padded);
    tl_tensor *column, *frames;
    TL_TRY(whole_window(ctx, framing, window, padded->dtype, &column));
    TL_TRY(tl_temporary(ctx, shaped.dtype, shaped.shape, shaped.rank, &frames));
    TL_TRY(transform(ctx, framing, *frames, spectrum));
    TL_TRY(tl_op_binary(ctx, TL_BINARY_MULTIPLY, frames, column, &frames));
    return overlap_add(ctx, framing, frames, padded);
}

tl_status tl_divide_by_envelope(tl_context *ctx, const tl_framing *framing, const tl_tensor *window,
                                tl_tensor *part) {
    const double least_weight = 1e-11; /* as in PyTorch */
    const int64_t count = part->shape[part->rank - 2];
    tl_tensor *squares, *envelope;
    TL_TRY(whole_window(ctx, framing, window, part->dtype, &squares));
    TL_TRY(tl_op_binary(ctx, TL_BINARY_MULTIPLY, squares, squares, &squares));
    TL_TRY(tl_temporary(ctx, part->dtype, (int64_t[]){framing->samples, 1}, 2, &envelope));
    const tl_tensor frames =
        tl_broadcast_to(squares, (int64_t[]){framing->frames, framing->dft.length, 1}, 3);
    TL_TRY(overlap_add(ctx, framing, &frames, envelope));
    const tl_tensor weights = tl_sliced(envelope, 0, framing->margin, count, 1);
    for (int64_t i = 0; i < count; i++) {
        const double weight =
            weights.dtype == TL_F64 ? ((double *)weights.data)[i] : ((float *)weights.data)[i];
        TL_REQUIRE(ctx, !(weight < least_weight), TL_ERR_ARGUMENT,
                   "the windows give sample %" PRId64 " no weight, so it cannot be recovered", i);
    }
    return tl_op_binary(ctx, TL_BINARY_DIVIDE, part, &weights, &part);
}

/* Sets all but the frames, the samples and the axis, for the forward transform. */
static tl_status read_framing(tl_context *ctx, const tl_tensor *x, int64_t length,
                              const tl_tensor *window, const tl_stft_options *given,
                              tl_framing *framing) {
    tl_stft_options options;
    TL_TRY(TL_READ_OPTIONS(ctx, given, &options, flags));
    TL_TRY(tl_check_flags(ctx, options.flags,
                          TL_STFT_NO_CENTER | TL_STFT_NORMALIZED | TL_STFT_TWO_SIDED |
                              TL_STFT_COMPLEX));
    TL_REQUIRE(ctx, options.pad_mode <= TL_PAD_REPLICATE, TL_ERR_ARGUMENT,
               "the pad mode must be reflect, replicate, or the constant 0");
    TL_REQUIRE(ctx, length > 0, TL_ERR_ARGUMENT, "fft_length must be 1 or more");
    const int64_t hop = options.hop_length != 0 ? options.hop_length : length / 4;
    TL_REQUIRE(ctx, hop > 0, TL_ERR_ARGUMENT,
               "hop_length, which is fft_length / 4 by default, must be 1 or more");
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    if (window != NULL) {
        TL_TRY(tl_check_matching(ctx, "window", window, x));
        TL_REQUIRE(ctx, window->rank == 1 && window->shape[0] > 0 && window->shape[0] <= length,
                   TL_ERR_SHAPE, "window has shape %s, expected a vector of 1 to %" PRId64,
                   tl_shape_of(window).text, length);
    }
    const bool is_complex = options.flags & TL_STFT_COMPLEX;
    const bool one_sided = !is_complex && !(options.flags & TL_STFT_TWO_SIDED);
    *framing = (tl_framing){
        .dft = {.inputs = length,
                .length = length,
                .outputs = one_sided ? length / 2 + 1 : length,
                .real_input = !is_complex,
                .one_sided = one_sided,
                .scale = options.flags & TL_STFT_NORMALIZED ? 1 / sqrt((double)length) : 1,
                .edge_scale = 1},
        .hop = hop,
        .margin = options.flags & TL_STFT_NO_CENTER ? 0 : length / 2,
        .pad_mode = options.pad_mode != 0 ? options.pad_mode : TL_PAD_REFLECT,
        .is_complex = is_complex};
    return TL_OK;
}

static tl_status pad(tl_context *ctx, const tl_framing *framing, const tl_tensor *signal,
                     tl_tensor **padded) {
    const size_t axis = signal->rank - 2;
    TL_TRY(tl_padded_signal(ctx, framing, signal, padded));
    for (size_t i = 0; i < TL_PAD_PARTS; i++) {
        const tl_pad_part part = tl_stft_part(framing, i, signal->shape[axis]);
        const tl_slicing source = part.source;
        const tl_tensor to = tl_sliced(*padded, axis, part.offset, source.count, 1);
        if (i != TL_PAD_INSIDE && framing->pad_mode == TL_PAD_CONSTANT) {
            tl_fill_elements(ctx, 0, &to);
        } else {
            const tl_tensor from = tl_sliced(signal, axis, source.start, source.count, source.step);
            tl_copy_elements(ctx, &from, &to);
        }
    }
    return TL_OK;
}

static tl_status stft(tl_context *ctx, const tl_tensor *x, const tl_tensor *window, int64_t length,
                      const tl_stft_options *options, tl_framing *framing, tl_tensor **result) {
    TL_TRY(read_framing(ctx, x, length, window, options, framing));
    TL_TRY(
        tl_check_rank(ctx, "x", x, 1 + framing->is_complex, TL_MAX_RANK - 2 + framing->is_complex));
    TL_REQUIRE(ctx, !framing->is_complex || x->shape[x->rank - 1] == 2, TL_ERR_SHAPE,
               "x has shape %s, and a complex tensor's last axis has size 2", tl_shape_of(x).text);
    const tl_tensor signal = tl_as_signal(framing, x);
    const size_t axis = signal.rank - 2;
    const int64_t samples = signal.shape[axis], spare = samples - (length - 2 * framing->margin);
    TL_REQUIRE(ctx, samples > 0 && spare >= 0, TL_ERR_SHAPE,
               "x has shape %s, too short for a frame of %" PRId64, tl_shape_of(x).text, length);
    TL_REQUIRE(ctx, framing->pad_mode != TL_PAD_REFLECT || framing->margin < samples, TL_ERR_SHAPE,
               "x has shape %s, too short to reflect by %" PRId64, tl_shape_of(x).text,
               framing->margin);
    framing->frames = spare / framing->hop + 1;
    framing->dft.axis = axis + 1;

    tl_tensor like = tl_unsqueezed(&signal, axis + 1), *y, *padded;
    like.shape[axis] = framing->frames;
    like.shape[axis + 1] = framing->dft.outputs;
    like.shape[axis + 2] = 2;
    TL_TRY(tl_describe(ctx, x->dtype, like.shape, like.rank, &like));
    like = tl_transposed(&like, axis, axis + 1);
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){x->dtype, like.shape, like.rank, .like = &like},
                     &y));
    framing->samples = samples + 2 * framing->margin;
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    TL_TRY(pad(ctx, framing, &signal, &padded));
    return tl_analyse(ctx, framing, window, padded, y);
}

/* As in PyTorch, a real signal comes from the first half of a two-sided spectrum. */
static void invert(tl_framing *framing) {
    tl_dft *dft = &framing->dft;
    const double scale = dft->scale != 1 ? dft->scale : 1 / (double)dft->length;
    *dft = tl_adjoint_dft(dft);
    dft->one_sided = dft->real_output;
    dft->scale = scale;
    dft->edge_scale = 1;
}

static tl_status istft(tl_context *ctx, const tl_tensor *x, const tl_tensor *window, int64_t length,
                       int64_t samples, const tl_stft_options *options, tl_framing *framing,
                       tl_tensor **result) {
    TL_TRY(read_framing(ctx, x, length, window, options, framing));
    invert(framing);
    TL_TRY(tl_check_rank(ctx, "x", x, 3, TL_MAX_RANK));
    const size_t axis = x->rank - 3;
    framing->frames = x->shape[axis + 1];
    framing->dft.axis = axis + 1;
    TL_REQUIRE(ctx,
               x->shape[axis] == framing->dft.inputs && framing->frames > 0 &&
                   x->shape[axis + 2] == 2,
               TL_ERR_SHAPE, "x has shape %s, expected [..., %" PRId64 ", frames, 2]",
               tl_shape_of(x).text, framing->dft.inputs);
    TL_REQUIRE(ctx, framing->hop <= (window != NULL ? window->shape[0] : length), TL_ERR_ARGUMENT,
               "hop_length is %" PRId64 ", which is longer than the window", framing->hop);
    TL_REQUIRE(ctx, samples >= 0, TL_ERR_ARGUMENT, "length must be 1 or more");
    framing->samples = length + framing->hop * (framing->frames - 1);

    tl_tensor shaped = *x, *y, *padded;
    shaped.shape[axis] = samples != 0 ? samples : framing->samples - 2 * framing->margin;
    shaped.shape[axis + 1] = 2;
    const tl_result_spec spec = {x->dtype, shaped.shape, .rank = axis + 1 + framing->is_complex};
    TL_TRY(tl_result(ctx, result, &spec, &y));
    if (tl_count(y) == 0) {
        return TL_OK;
    }
    const tl_tensor signal = tl_as_signal(framing, y);
    TL_TRY(tl_padded_signal(ctx, framing, &signal, &padded));
    TL_TRY(tl_synthesise(ctx, framing, window, x, padded));
    const int64_t count = tl_min_int(signal.shape[axis], framing->samples - framing->margin);
    tl_tensor part = tl_sliced(padded, axis, framing->margin, count, 1);
    TL_TRY(tl_divide_by_envelope(ctx, framing, window, &part));
    const tl_tensor head = tl_sliced(&signal, axis, 0, count, 1),
                    tail = tl_sliced(&signal, axis, count, signal.shape[axis] - count, 1);
    tl_copy_elements(ctx, &part, &head);
    tl_fill_elements(ctx, 0, &tail);
    return TL_OK;
}

tl_status tl_stft(tl_context *ctx, const tl_tensor *x, const tl_tensor *window, int64_t fft_length,
                  const tl_stft_options *options, tl_tensor **result) {
    tl_framing framing;
    return TL_RECORDED(ctx, "stft", stft(ctx, x, window, fft_length, options, &framing, result),
                       TL_RULE_STFT, TL_INPUTS(x, window), TL_RESULTS(result),
                       TL_ATTRIBUTES(framing));
}

tl_status tl_istft(tl_context *ctx, const tl_tensor *x, const tl_tensor *window, int64_t fft_length,
                   int64_t length, const tl_stft_options *options, tl_tensor **result) {
    tl_framing framing;
    return TL_RECORDED(
        ctx, "istft", istft(ctx, x, window, fft_length, length, options, &framing, result),
        TL_RULE_ISTFT, TL_INPUTS(x, window), TL_RESULTS(result), TL_ATTRIBUTES(framing));
}
