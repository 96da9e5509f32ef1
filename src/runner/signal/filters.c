/* The window functions, and the mel filter bank. */
#include "ops/signal/window.h"
#include "runner/layers/compose.h"
#include "tensor/copy.h"

#include <math.h>

/* Hamming's has the exact weights, which PyTorch's rounds to two digits. */
static tl_status window(tl_context *ctx, tl_step *step) {
    static const double weights[][TL_COSINE_TERMS] = {[TL_WINDOW_HANN] = {0.5, -0.5},
                                                      [TL_WINDOW_HAMMING] = {25.0 / 46, -21.0 / 46},
                                                      [TL_WINDOW_BLACKMAN] = {0.42, -0.5, 0.08}};
    int64_t length = 0;
    tl_tensor *y;
    TL_TRY(tl_in_int(ctx, step, 0, &length));
    TL_TRY(
        tl_out_new(ctx, step, 0, tl_attr_dtype(step, "output_datatype", TL_F32), &length, 1, &y));
    tl_fill_cosine_window(ctx, weights[tl_code(step)], length - !tl_attr_int(step, "periodic", 1),
                          y);
    return TL_OK;
}

/* The frequencies of `count` corners, evenly spaced in mels from `low`. As the specification has
 * it, `high` would be the next one. */
static tl_status mel_corners(tl_context *ctx, tl_step *step, int64_t count, double low, double high,
                             tl_tensor *hertz) {
    const double knee = 700; /* a frequency's mels are in proportion to log(knee + hertz) + c */
    tl_tensor span = tl_over(&(double){(knee + high) / (knee + low)}, TL_F64, NULL, 0);
    TL_LET(step, span, tl_unary, TL_UNARY_LOG, &span);
    TL_LET(step, *hertz, tl_tensor_arange_int, TL_F64, 0, count, 1);
    TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, hertz,
                     TL_REAL(span, tl_real_at(&span, 0) / (double)count)));
    TL_TRY(tl_unary(ctx, TL_UNARY_EXP, hertz, &hertz));
    TL_TRY(tl_update(ctx, TL_BINARY_MULTIPLY, hertz, TL_REAL(span, knee + low)));
    return tl_update(ctx, TL_BINARY_SUBTRACT, hertz, TL_REAL(span, knee));
}

/* Writes a triangle that rises to 1 at its middle corner, down a column of `weights`. */
static void draw_triangle(const tl_tensor *weights, int64_t column, const int64_t corners[3]) {
    const int64_t peak = corners[1];
    for (int64_t bin = corners[0]; bin <= corners[2] && bin < weights->shape[0]; bin++) {
        const int64_t foot = bin < peak ? corners[0] : corners[2];
        ((double *)weights->data)[bin * weights->shape[1] + column] =
            bin == peak ? 1 : fabs((double)(bin - foot) / (double)(peak - foot));
    }
}

static tl_status mel_weight_matrix(tl_context *ctx, tl_step *step) {
    int64_t filters = 0, length = 0, rate = 0;
    double low = 0, high = 0;
    TL_TRY(tl_in_int(ctx, step, 0, &filters));
    TL_TRY(tl_in_int(ctx, step, 1, &length));
    TL_TRY(tl_in_int(ctx, step, 2, &rate));
    TL_TRY(tl_in_float(ctx, step, 3, &low));
    TL_TRY(tl_in_float(ctx, step, 4, &high));
    TL_REQUIRE(ctx, length > 0 && rate > 0, TL_ERR_ARGUMENT,
               "dft_length and sample_rate must be 1 or more");
    const int64_t bins = length / 2 + 1;
    const double bins_per_hertz = ((double)length + 1) / (double)rate;
    TL_REQUIRE(ctx, low >= 0 && low <= high && high * bins_per_hertz < (double)bins + 1,
               TL_ERR_ARGUMENT, "the edges must rise, from 0 to half the sample rate");
    tl_tensor weights, hertz;
    TL_LET(step, weights, tl_tensor_zeros, TL_F64, TL_SHAPE(bins, filters));
    TL_TRY(mel_corners(ctx, step, filters + 2, low, high, &hertz));
    for (int64_t filter = 0; filter < filters; filter++) {
        int64_t corners[3];
        for (int64_t i = 0; i < 3; i++) {
            const double bin = tl_real_at(&hertz, filter + i) * ((double)length + 1) / (double)rate;
            corners[i] = tl_clamp_int((int64_t)bin, 0, bins);
        }
        draw_triangle(&weights, filter, corners);
    }
    return tl_out_as(ctx, step, 0, &weights, tl_attr_dtype(step, "output_datatype", TL_F32));
}

#define WINDOW(name, function)                                       \
    TL_OPERATOR(name, window, 1, 1, .since = 17, .code = (function), \
                .attributes = "output_datatype:d periodic:i")

const tl_operator tl_filter_operators[] = {
    WINDOW("HannWindow", TL_WINDOW_HANN),
    WINDOW("HammingWindow", TL_WINDOW_HAMMING),
    WINDOW("BlackmanWindow", TL_WINDOW_BLACKMAN),
    TL_OPERATOR("MelWeightMatrix", mel_weight_matrix, 5, 5, .since = 17,
                .attributes = "output_datatype:d"),
    {0},
};
