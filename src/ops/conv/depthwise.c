/* Depthwise convolution. The packed weights are `[height, width, channels]`. */
#include "ops/conv/method.h"
#include "tensor/copy.h"
#include "tensor/view.h"

#include <math.h>

static size_t weight_bytes(const tl_conv_shape *shape) {
    size_t taps = (size_t)(shape->window.size[0] * shape->window.size[1]);
    return tl_size_aligned(tl_size_product(taps, shape->outputs * sizeof(float)));
}

static tl_status pack(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                      void *packed) {
    (void)ctx;
    for (size_t output = 0; output < shape->outputs; output++) {
        tl_read_filter(filters, output, (float *)packed + output, 1, shape->outputs);
    }
    return TL_OK;
}

static tl_status unpack(tl_context *ctx, const tl_conv_shape *shape, const tl_filters *filters,
                        void *packed) {
    const int64_t *size = shape->window.size;
    tl_tensor weight =
        tl_over(packed, TL_F32, (int64_t[]){size[0], size[1], 1, (int64_t)shape->outputs, 1}, 5);
    weight = tl_transposed(&weight, 0, TL_FILTER_ROW);
    weight = tl_transposed(&weight, 1, TL_FILTER_COLUMN);
    tl_copy_elements(ctx, &weight, &filters->weight);
    return TL_OK;
}

/* Only for the windows on which both kernels add in the same order: up to three rows of three. */
static bool aliases_in_cache(const tl_conv_shape *shape) {
    size_t period = tl_depthwise_kernels_for(shape->isa)->aliasing_channels;
    return period != 0 && shape->window.size[0] <= 3 && shape->window.size[1] == 3 &&
           shape->outputs * (size_t)shape->window.stride[1] % period == 0;
}

/* NULL where there is no sliding-window kernel. A residual is rare, and left to the general one. */
static tl_sliding_kernel *sliding_kernel(const tl_conv_pass *pass) {
    const tl_window *window = &pass->shape.window;
    bool suits = window->size[1] <= TL_MAX_SLIDING_COLUMNS && window->dilation[1] == 1 &&
                 window->stride[1] <= TL_MAX_SLIDING_STRIDE && pass->epilogue.residual == NULL;
    return suits && !aliases_in_cache(&pass->shape)
               ? tl_depthwise_kernels_for(pass->shape.isa)
                     ->slide[window->size[1]][window->stride[1]]
               : NULL;
}

typedef struct depthwise_job {
    const tl_conv_pass *pass;
    tl_sliding_kernel *slide;
} depthwise_job;

static void convolve_span(const void *argument, const tl_span *span, const tl_span_place *place) {
    const depthwise_job *job = argument;
    const tl_conv_pass *pass = job->pass;
    size_t row = (size_t)pass->shape.window.size[1] * span->channels;
    const float *weights = pass->weights;
    tl_depthwise_job part = {
        span, weights + place->first_row * row + place->first_column * span->channels, row,
        tl_epilogue_at(pass->epilogue, place->pixel, 0, sizeof(float))};
    if (job->slide != NULL) {
        job->slide(&part, place->left, pass->x.shape[TL_W]);
    } else {
        tl_depthwise_kernels_for(pass->shape.isa)->convolve(&part);
    }
}

static bool is_finite_tap(const tl_conv_pass *pass, size_t output, size_t tap) {
    return isfinite(((const float *)pass->weights)[tap * pass->shape.outputs + output]);
}

static void run(tl_context *ctx, const tl_conv_pass *pass) {
    depthwise_job job = {pass, sliding_kernel(pass)};
    ctx->kernel = job.slide != NULL ? "sliding depthwise" : "depthwise";
    tl_for_each_span(ctx, &pass->x, &pass->y, &pass->shape.window,
                     &(tl_span_walk){convolve_span, &job, 1, job.slide != NULL});
    tl_multiply_skipped_taps(ctx, pass, is_finite_tap);
}

const tl_conv_method tl_conv_depthwise = {.weight_bytes = weight_bytes,
                                          .pack = pack,
                                          .unpack = unpack,
                                          .run = run,
                                          .takes_uneven_pixels = true};
