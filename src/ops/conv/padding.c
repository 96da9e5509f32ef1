/* An infinite or NaN weight over zero padding gives NaN. This writes it for methods that skip those
 * taps. */
#include "ops/conv/method.h"

#include <math.h>

typedef struct padding_job {
    const tl_conv_pass *pass;
    tl_finite_tap_fn *is_finite;
} padding_job;

/* Every activation propagates NaN, so it can be written over the finished result. */
static void write_nan(const void *argument, const tl_span *span, const tl_span_place *place) {
    const padding_job *job = argument;
    const int64_t *size = job->pass->shape.window.size;
    for (size_t tap = 0; tap < (size_t)(size[0] * size[1]); tap++) {
        bool inside = tap / (size_t)size[1] - place->first_row < span->rows &&
                      tap % (size_t)size[1] - place->first_column < span->columns;
        for (size_t output = 0; !inside && output < span->channels; output++) {
            size_t pixels = job->is_finite(job->pass, output, tap) ? 0 : span->pixels;
            for (size_t pixel = 0; pixel < pixels; pixel++) {
                ((float *)span->y + (int64_t)pixel * span->y_pixel)[output] = NAN;
            }
        }
    }
}

void tl_multiply_skipped_taps(tl_context *ctx, const tl_conv_pass *pass,
                              tl_finite_tap_fn *is_finite) {
    if (pass->shape.padding == TL_PADDING_MULTIPLIED) {
        tl_for_each_span(ctx, &pass->x, &pass->y, &pass->shape.window,
                         &(tl_span_walk){write_nan, &(padding_job){pass, is_finite}, .terms = 1});
    }
}
