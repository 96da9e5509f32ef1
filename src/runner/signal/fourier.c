/* DFT and STFT. A signal's last axis has size 1 if it is real, and 2 if it is complex. */
#include "runner/layers/compose.h"
#include "tensor/copy.h"

static tl_status check_parts(tl_context *ctx, const tl_tensor *x) {
    const int64_t parts = x->shape[x->rank - 1];
    TL_REQUIRE(ctx, parts == 1 || parts == 2, TL_ERR_SHAPE,
               "the signal has shape %s, whose last axis must have size 1 or 2",
               tl_shape_of(x).text);
    return TL_OK;
}

/* A real signal's other bins are the conjugates of the first half, in reverse. Its inverse
 * transform is the conjugate of its forward one. */
static tl_status transform_real(tl_context *ctx, const tl_tensor *x, size_t axis, int64_t length,
                                bool inverse, const tl_tensor *y) {
    const int64_t bins = length / 2 + 1, others = y->shape[axis] - bins;
    tl_tensor half = tl_sliced(y, axis, 0, bins, 1), rest = tl_sliced(y, axis, bins, others, 1);
    TL_TRY(tl_fft(ctx, TL_FFT_REAL_FORWARD, x, &(int32_t){(int32_t)axis}, 1, &length,
                  inverse ? TL_FFT_NORM_FORWARD : TL_FFT_NORM_BACKWARD, TL_INTO(half)));
    const tl_tensor mirrored = tl_sliced(y, axis, others, others, -1);
    tl_copy_elements(ctx, &mirrored, &rest);
    tl_tensor imaginary = tl_selected(inverse ? &mirrored : &rest, y->rank - 1, 1);
    return tl_unary(ctx, TL_UNARY_NEGATE, &imaginary, TL_INTO(imaginary));
}

static tl_status dft(tl_context *ctx, tl_step *step) {
    const bool inverse = tl_attr_int(step, "inverse", 0) != 0;
    const bool one_sided = tl_attr_int(step, "onesided", 0) != 0;
    tl_tensor x = *tl_in(step, 0), shaped = x, *y;
    TL_TRY(tl_check_floats(ctx, "the signal", &x, 2, TL_MAX_RANK));
    TL_TRY(check_parts(ctx, &x));
    const bool from_real = x.shape[x.rank - 1] == 1, to_real = one_sided && inverse;
    TL_REQUIRE(ctx, !one_sided || from_real != inverse, TL_ERR_SHAPE,
               "the signal has shape %s, but a one-sided transform takes a %s one",
               tl_shape_of(&x).text, inverse ? "complex" : "real");
    int64_t given_axis = tl_opset(step) < 20 ? tl_attr_int(step, "axis", 1) : -2;
    size_t axis;
    TL_TRY(tl_in_int(ctx, step, 2, &given_axis));
    TL_TRY(tl_axis_index(ctx, given_axis, x.rank, &axis));
    TL_REQUIRE(ctx, axis != x.rank - 1, TL_ERR_SHAPE,
               "axis %" PRId64 " is that of the real and imaginary parts", given_axis);
    int64_t length = to_real ? 2 * (x.shape[axis] - 1) : x.shape[axis];
    TL_TRY(tl_in_int(ctx, step, 1, &length));
    TL_REQUIRE(ctx, length > 0, TL_ERR_SHAPE, "the length is %" PRId64 ", expected 1 or more",
               length);

    shaped.shape[axis] = one_sided && !inverse ? length / 2 + 1 : length;
    shaped.shape[x.rank - 1] = to_real ? 1 : 2;
    TL_TRY(tl_out_new(ctx, step, 0, x.dtype, shaped.shape, x.rank, &y));
    if (from_real) {
        x.rank--;
        return transform_real(ctx, &x, axis, length, inverse, y);
    }
    shaped = *y;
    shaped.rank -= to_real;
    const tl_fft_op op = to_real ? TL_FFT_REAL_INVERSE : inverse ? TL_FFT_INVERSE : TL_FFT_FORWARD;
    return tl_fft(ctx, op, &x, &(int32_t){(int32_t)axis}, 1, &length, TL_FFT_NORM_BACKWARD,
                  TL_INTO(shaped));
}

/* PyTorch exports a real signal without its last axis. */
static tl_status stft(tl_context *ctx, tl_step *step) {
    const tl_tensor *window = tl_in(step, 2);
    tl_tensor x = *tl_in(step, 0), y;
    TL_TRY(tl_check_floats(ctx, "the signal", &x, 2, 3));
    TL_TRY(x.rank == 3 ? check_parts(ctx, &x) : TL_OK);
    const bool is_complex = x.rank == 3 && x.shape[2] == 2;
    const bool one_sided = tl_attr_int(step, "onesided", 1) != 0;
    x.rank = 2 + is_complex;
    tl_stft_options options = {sizeof options, .flags = TL_STFT_NO_CENTER |
                                                        (is_complex ? TL_STFT_COMPLEX : 0) |
                                                        (one_sided ? 0 : TL_STFT_TWO_SIDED)};
    int64_t length = window != NULL ? tl_count(window) : x.shape[1];
    TL_TRY(tl_in_int(ctx, step, 1, &options.hop_length));
    TL_TRY(tl_in_int(ctx, step, 3, &length));
    TL_REQUIRE(ctx, options.hop_length > 0, TL_ERR_ARGUMENT, "frame_step must be 1 or more");
    TL_TRY(window != NULL ? tl_check_shape(ctx, "window", window, &length, 1) : TL_OK);
    TL_LET(step, y, tl_stft, &x, window, length, &options);
    y = tl_transposed(&y, 1, 2);
    y.shape[2] = one_sided ? length / 2 + 1 : length;
    return tl_out_view(ctx, step, 0, &y);
}

const tl_operator tl_fourier_operators[] = {
    TL_OPERATOR("DFT", dft, 1, 2, .since = 17, .until = 19,
                .attributes = "axis:i inverse:i onesided:i"),
    TL_OPERATOR("DFT", dft, 1, 3, .since = 20, .attributes = "inverse:i onesided:i"),
    TL_OPERATOR("STFT", stft, 2, 4, .since = 17, .attributes = "onesided:i"),
    {0},
};
