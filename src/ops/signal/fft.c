/* tl_fft: PyTorch's rules for axes, lengths and norms. */
#include "tenlane/fft.h"

#include "ops/signal/dft.h"
#include "tape/record.h"
#include "tensor/axes.h"

#include <math.h>

/* `is_last` is for the last listed axis, which is the one that a real transform halves. */
static tl_status read_step(tl_context *ctx, tl_fft_op op, const tl_tensor *x, size_t axis,
                           const int64_t *length, bool is_last, tl_fft_norm norm, tl_dft *step) {
    *step = (tl_dft){axis,
                     x->shape[axis],
                     .inverse = op == TL_FFT_INVERSE || op == TL_FFT_REAL_INVERSE,
                     .real_input = is_last && op == TL_FFT_REAL_FORWARD,
                     .real_output = is_last && op == TL_FFT_REAL_INVERSE,
                     .edge_scale = 1};
    step->one_sided = step->real_input || step->real_output;
    step->length = step->real_output ? 2 * (step->inputs - 1) : step->inputs;
    TL_REQUIRE(ctx, length != NULL || step->length > 0, TL_ERR_SHAPE,
               "x has shape %s, which leaves no samples along axis %zu", tl_shape_of(x).text, axis);
    step->length = length != NULL ? *length : step->length;
    TL_REQUIRE(ctx, step->length > 0, TL_ERR_ARGUMENT,
               "a length is %" PRId64 ", expected 1 or more", step->length);
    const int64_t bins = step->length / 2 + 1;
    step->inputs = tl_min_int(step->inputs, step->real_output ? bins : step->length);
    step->outputs = step->real_input ? bins : step->length;
    const double n = (double)step->length;
    const tl_fft_norm divides = step->inverse ? TL_FFT_NORM_BACKWARD : TL_FFT_NORM_FORWARD;
    step->scale = norm == TL_FFT_NORM_ORTHO ? 1 / sqrt(n) : norm == divides ? 1 / n : 1;
    return TL_OK;
}

static tl_status fft(tl_context *ctx, tl_fft_op op, const tl_tensor *x, const int32_t *axes,
                     size_t axis_count, const int64_t *lengths, tl_fft_norm norm, tl_dfts *dfts,
                     tl_tensor **result) {
    TL_REQUIRE(ctx, op >= TL_FFT_FORWARD && op <= TL_FFT_REAL_INVERSE, TL_ERR_ARGUMENT,
               "there is no transform %" PRIu32, op);
    TL_REQUIRE(ctx, norm <= TL_FFT_NORM_FORWARD, TL_ERR_ARGUMENT, "there is no norm %" PRIu32,
               norm);
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    const bool real = op == TL_FFT_REAL_FORWARD;
    TL_TRY(tl_check_rank(ctx, "x", x, 2 - real, TL_MAX_RANK - real));
    TL_REQUIRE(ctx, real || x->shape[x->rank - 1] == 2, TL_ERR_SHAPE,
               "x has shape %s, and a complex tensor's last axis has size 2", tl_shape_of(x).text);
    const size_t rank = x->rank - !real;
    tl_axes distinct;
    TL_TRY(tl_resolve_axes(ctx, rank, axes, axis_count, &distinct));
    TL_REQUIRE(ctx, axis_count > 0, TL_ERR_ARGUMENT, "there are no axes to transform");
    tl_tensor cropped = *x, shaped = *x, *y;
    *dfts = (tl_dfts){.count = axis_count};
    for (size_t step = 0; step < axis_count; step++) {
        const size_t i = op == TL_FFT_REAL_INVERSE ? step : axis_count - 1 - step;
        size_t axis;
        TL_TRY(tl_resolve_axis(ctx, rank, axes[i], &axis));
        TL_TRY(read_step(ctx, op, x, axis, lengths != NULL ? &lengths[i] : NULL,
                         i == axis_count - 1, norm, &dfts->steps[step]));
        cropped.shape[axis] = dfts->steps[step].inputs;
        tl_apply_dft_shape(&dfts->steps[step], &shaped);
    }
    TL_TRY(
        tl_result(ctx, result, &(tl_result_spec){x->dtype, shaped.shape, .rank = shaped.rank}, &y));
    return tl_run_dfts(ctx, dfts, &cropped, y);
}

tl_status tl_fft(tl_context *ctx, tl_fft_op op, const tl_tensor *x, const int32_t *axes,
                 size_t axis_count, const int64_t *lengths, tl_fft_norm norm, tl_tensor **result) {
    tl_dfts dfts;
    return TL_RECORDED(ctx, "fft", fft(ctx, op, x, axes, axis_count, lengths, norm, &dfts, result),
                       TL_RULE_FFT, TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(dfts));
}
