/* Running a convolution layer: the result's shape, and a pass for each phase. */
#include "ops/conv/nhwc_staging.h"
#include "ops/conv/plan.h"
#include "tensor/view.h"

static tl_status output_sizes(tl_context *ctx, const tl_conv_settings *settings, const tl_tensor *x,
                              int64_t sizes[3]) {
    const tl_window *window = &settings->window;
    TL_TRY(tl_check_rank(ctx, "x", x, settings->rank + 1, settings->rank + 2));
    tl_tensor image = tl_as_image(x, settings->rank);
    TL_REQUIRE(ctx, image.shape[TL_C] == settings->inputs, TL_ERR_SHAPE,
               "x has shape %s, and the layer takes %" PRId64 " channels", tl_shape_of(x).text,
               settings->inputs);
    sizes[0] = settings->outputs;
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t length = image.shape[TL_H + axis];
        int64_t spare =
            window->before[axis] + settings->after[axis] - tl_window_reach(window, axis);
        if (settings->flags & TL_CONV_TRANSPOSED) {
            size_t spread = tl_size_product((size_t)length, (size_t)window->stride[axis]);
            sizes[1 + axis] = (int64_t)tl_min_size(spread, (size_t)1 << 60) - window->stride[axis] -
                              spare + settings->extra[axis];
        } else {
            sizes[1 + axis] = length + spare < 0 ? 0 : (length + spare) / window->stride[axis] + 1;
        }
        TL_REQUIRE(ctx, length > 0 && sizes[1 + axis] > 0, TL_ERR_SHAPE,
                   "x has shape %s, too small for the window %s and its padding",
                   tl_shape_of(x).text,
                   tl_shape_text(window->size + 2 - settings->rank, settings->rank).text);
    }
    return TL_OK;
}

/* The view of `y` that holds the phase whose first output is at `start`. */
static tl_tensor phase_of(const tl_conv_settings *settings, const tl_tensor *y,
                          const int64_t start[2]) {
    tl_tensor phase = *y;
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t stride = settings->window.stride[axis];
        phase = tl_sliced(&phase, TL_H + axis, start[axis],
                          (y->shape[TL_H + axis] - start[axis] + stride - 1) / stride, stride);
    }
    return phase;
}

static void run_phase(tl_context *ctx, const tl_conv *layer, const tl_conv_plan *plan,
                      const tl_nhwc_staging *staging, tl_conv_pass pass, const tl_tensor *residual,
                      const int64_t start[2]) {
    const tl_conv_settings *settings = &layer->settings;
    const tl_window *window = &settings->window;
    /* Output `o` takes input `i` at tap `t` where o + before = i * stride + t * dilation. */
    int64_t first[2] = {0};
    int64_t input[2] = {0};
    bool has_taps = true;
    for (size_t axis = 0; axis < 2; axis++) {
        int64_t spread = start[axis] + window->before[axis];
        for (; first[axis] < tl_phase_count(settings, axis) && spread % window->stride[axis] != 0;
             first[axis]++) {
            spread -= window->dilation[axis];
        }
        has_taps = has_taps && first[axis] < tl_phase_count(settings, axis);
        input[axis] = spread / window->stride[axis];
    }
    if (has_taps) {
        pass.shape = tl_phase_shape(layer->base.isa, settings, first);
        pass.weights = tl_phase_weights(&layer->base, settings, plan, first);
    }
    for (size_t axis = 0; axis < 2; axis++) {
        pass.shape.window.size[axis] *= has_taps;
        pass.shape.window.before[axis] =
            tl_window_reach(&pass.shape.window, axis) - 1 - input[axis];
    }
    pass.shape.gemm = tl_phase_gemm(plan, pass.shape);
    tl_tensor added = residual != NULL ? phase_of(settings, residual, start) : pass.y;
    pass.y = phase_of(settings, &pass.y, start);
    tl_nhwc_staging_run(ctx, staging, &pass, residual != NULL ? &added : NULL);
}

static tl_status convolve(tl_context *ctx, const tl_conv *layer, const tl_tensor *x,
                          const tl_tensor *y, const tl_tensor *residual) {
    const tl_conv_settings *settings = &layer->settings;
    tl_conv_plan plan = tl_conv_plan_of(layer->base.isa, layer->base.gemm, settings);
    tl_conv_pass pass = {
        .shape = plan.largest,
        .weights = tl_phase_weights(&layer->base, settings, &plan, (int64_t[]){0, 0}),
        .x = *x,
        .y = *y,
        .epilogue =
            tl_epilogue_for(layer->base.isa, TL_F32, settings->activation, settings->slope)};
    pass.epilogue.bias = layer->base.weights;
    ctx->flops =
        2.0 * (double)(settings->window.size[0] * settings->window.size[1]) /
        (double)settings->groups *
        (settings->flags & TL_CONV_TRANSPOSED ? (double)tl_count(x) * (double)settings->outputs
                                              : (double)tl_count(y) * (double)settings->inputs);
    tl_nhwc_staging staging;
    if (!(settings->flags & TL_CONV_TRANSPOSED)) {
        TL_TRY(
            tl_nhwc_staging_open(ctx, plan.method, &plan.largest, x, y, residual, false, &staging));
        tl_nhwc_staging_run(ctx, &staging, &pass, residual);
        return TL_OK;
    }
    tl_tensor largest = phase_of(settings, y, (int64_t[]){0, 0});
    TL_TRY(tl_nhwc_staging_open(ctx, plan.method, &plan.largest, x, &largest, residual, true,
                                &staging));
    for (int64_t row = 0; row < settings->window.stride[0] && row < y->shape[TL_H]; row++) {
        for (int64_t column = 0; column < settings->window.stride[1] && column < y->shape[TL_W];
             column++) {
            run_phase(ctx, layer, &plan, &staging, pass, residual, (int64_t[]){row, column});
        }
    }
    return TL_OK;
}

static tl_status forward(tl_context *ctx, const tl_conv *layer, const tl_tensor *x,
                         const tl_tensor *residual, tl_tensor **result) {
    TL_REQUIRE_POINTER(ctx, layer);
    size_t rank = layer->settings.rank;
    int64_t sizes[3];
    tl_tensor *y;
    TL_TRY(tl_check_input(ctx, "x", x, TL_ONLY(TL_F32)));
    if (residual != NULL) {
        TL_TRY(tl_check_matching(ctx, "residual", residual, x));
    }
    TL_TRY(output_sizes(ctx, &layer->settings, x, sizes));
    TL_TRY(tl_image_result(ctx, x, rank, sizes, (tl_result_spec){0}, result, &y));
    tl_tensor added;
    if (residual != NULL) {
        TL_TRY(tl_check_broadcasts_to(ctx, "residual", residual, y->shape, y->rank));
        added = tl_broadcast_to(residual, y->shape, y->rank);
        added = tl_as_image(&added, rank);
    }
    tl_tensor input = tl_as_image(x, rank);
    tl_tensor output = tl_as_image(y, rank);
    return tl_count(y) == 0
               ? TL_OK
               : convolve(ctx, layer, &input, &output, residual != NULL ? &added : NULL);
}

tl_status tl_conv_forward(tl_context *ctx, const tl_conv *layer, const tl_tensor *x,
                          const tl_tensor *residual, tl_tensor **result) {
    return TL_CALL(ctx, "conv_forward", forward(ctx, layer, x, residual, result));
}
