/* DFT and STFT. A signal's last axis has size 1 if it is real, and 2 if it is complex. */
#include "ops/signal/dft.h"
#include "runner/layers/compose.h"

static tl_status check_parts(tl_context *ctx, const tl_tensor *x) {
    const int64_t parts = x->shape[x->rank - 1];
    TL_REQUIRE(ctx, parts == 1 || parts == 2, TL_ERR_SHAPE,
               "the signal has shape %s, whose last axis must have size 1 or 2",
               tl_shape_of(x).text);
    return TL_OK;
}

static tl_status read_dft(tl_context *ctx, const tl_step *step, const tl_tensor *x, tl_dft *dft) {
    int64_t axis = tl_opset(step) < 20 ? tl_attr_int(step, "axis", 1) : -2;
    *dft = (tl_dft){.inverse = tl_attr_int(step, "inverse", 0) != 0, .edge_scale = 1};
    TL_TRY(tl_in_int(ctx, step, 2, &axis));
    TL_TRY(tl_axis_index(ctx, axis, x->rank, &dft->axis));
    TL_REQUIRE(ctx, dft->axis != x->rank - 1, TL_ERR_SHAPE,
               "axis %" PRId64 " is that of the real and imaginary parts", axis);
    const bool one_sided = tl_attr_int(step, "onesided", 0) != 0;
    dft->real_output = one_sided && dft->inverse;
    dft->real_input = x->shape[x->rank - 1] == 1;
    TL_REQUIRE(ctx, !one_sided || dft->real_input != dft->inverse, TL_ERR_SHAPE,
               "the signal has shape %s, but a one-sided transform takes a %s one",
               tl_shape_of(x).text, dft->inverse ? "complex" : "real");
    dft->one_sided = one_sided;
    dft->length = dft->real_output ? 2 * (x->shape[dft->axis] - 1) : x->shape[dft->axis];
    TL_TRY(tl_in_int(ctx, step, 1, &dft->length));
    TL_REQUIRE(ctx, dft->length > 0, TL_ERR_SHAPE, "the length is %" PRId64 ", expected 1 or more",
               dft->length);
    dft->outputs = one_sided && !dft->inverse ? dft->length / 2 + 1 : dft->length;
    dft->scale = dft->inverse ? 1 / (double)dft->length : 1;
    return TL_OK;
}

static tl_status dft(tl_context *ctx, tl_step *step) {
    tl_tensor x = *tl_in(step, 0), shaped = x, *y;
    tl_dft transform;
    TL_TRY(tl_check_floats(ctx, "the signal", &x, 2, TL_MAX_RANK));
    TL_TRY(check_parts(ctx, &x));
    TL_TRY(read_dft(ctx, step, &x, &transform));
    shaped.shape[transform.axis] = transform.outputs;
    shaped.shape[x.rank - 1] = transform.real_output ? 1 : 2;
    TL_TRY(tl_out_new(ctx, step, 0, x.dtype, shaped.shape, x.rank, &y));
    shaped = *y;
    shaped.rank -= transform.real_output;
    x.rank -= transform.real_input;
    return tl_run_dft(ctx, &transform, &x, &shaped);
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
    tl_stft_options options = {sizeof options,
                               .flags = TL_STFT_NO_CENTER | (is_complex ? TL_STFT_COMPLEX : 0) |
                                        (one_sided ? 0 : TL_STFT_TWO_SIDED)};
    int64_t length = window != NULL ? tl_count(window) : x.shape[1];
    TL_TRY(tl_in_int(ctx, step, 1, &options.hop_length));
    TL_TRY(tl_in_int(ctx, step, 3, &length));
    TL_REQUIRE(ctx, options.hop_length > 0, TL_ERR_ARGUMENT, "frame_step must be 1 or more");
    TL_TRY(window != NULL ? tl_check_shape(ctx, "window", window, &length, 1) : TL_OK);
    TL_LET(step, y, tl_stft, &x, length, window, &options);
    y = tl_transposed(&y, 1, 2);
    y.shape[2] = one_sided ? length / 2 + 1 : length;
    return tl_out_view(ctx, step, 0, &y);
}

const tl_operator tl_fourier_operators[] = {
    TL_OPERATOR("DFT", dft, 1, 2, .since = 17, .until = 19, .flags = TL_ONE_CALL,
                .attributes = "axis:i inverse:i onesided:i"),
    TL_OPERATOR("DFT", dft, 1, 3, .since = 20, .flags = TL_ONE_CALL,
                .attributes = "inverse:i onesided:i"),
    TL_OPERATOR("STFT", stft, 2, 4, .since = 17, .attributes = "onesided:i"),
    {0},
};
