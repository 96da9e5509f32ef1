/* Convolution in which each channel is a group of its own. The weights are `[height, width,
 * channels]`. */
#include "ops/conv.h"
#include "tensor/copy.h"
#include "tensor/view.h"

static size_t weight_bytes(const tl_conv_shape *shape) {
    size_t taps = (size_t)(shape->window.size[0] * shape->window.size[1]);
    return tl_size_aligned(tl_size_product(taps, shape->outputs * sizeof(float)));
}

static tl_status pack(tl_context *ctx, const tl_conv_shape *shape, const tl_tensor *weight,
                      float *packed) {
    (void)shape;
    tl_tensor source = tl_transposed(weight, 0, 1);
    tl_tensor target = tl_over(packed, TL_F32, source.shape, 4);
    tl_set_layout(&target, TL_LAYOUT_CHANNELS_LAST);
    tl_copy_elements(ctx, &source, &target);
    return TL_OK;
}

static size_t scratch_bytes(const tl_conv_shape *shape) {
    (void)shape;
    return 0;
}

static void convolve_span(const void *job, const tl_span *span, const tl_span_place *place) {
    const tl_conv_pass *pass = job;
    size_t row = (size_t)pass->shape.window.size[1] * span->channels;
    tl_epilogue epilogue = tl_epilogue_at(pass->epilogue, place->pixel, 0, sizeof(float));
    tl_depthwise_kernels_for(pass->shape.isa)
        ->convolve(span,
                   pass->weights + place->first_row * row + place->first_column * span->channels,
                   row, &epilogue);
}

static void run(tl_context *ctx, const tl_conv_pass *pass) {
    tl_for_each_span(ctx, &pass->x, &pass->y, &pass->shape.window, convolve_span, pass);
}

const tl_conv_method tl_conv_depthwise = {weight_bytes, pack, scratch_bytes, run};
