/* Running a convolution on packed weights: a pass for each phase. */
#include "ops/conv/run.h"

#include "ops/conv/nhwc_staging.h"
#include "tensor/view.h"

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

static void run_phase(tl_context *ctx, const tl_packed_conv *packed, const tl_nhwc_staging *staging,
                      tl_conv_pass pass, const tl_tensor *residual, const int64_t start[2]) {
    const tl_conv_settings *settings = packed->settings;
    const tl_conv_plan *plan = &packed->plan;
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
        pass.shape = tl_phase_shape(plan->target, settings, first);
        pass.weights = packed->weights + tl_phase_offset(settings, plan, first);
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

tl_status tl_conv_run(tl_context *ctx, const tl_packed_conv *packed, const tl_tensor *x,
                      const tl_tensor *y, const tl_tensor *residual) {
    const tl_conv_settings *settings = packed->settings;
    const tl_conv_plan *plan = &packed->plan;
    tl_conv_pass pass = {.shape = plan->largest,
                         .weights = packed->weights + plan->bias_bytes,
                         .x = *x,
                         .y = *y,
                         .epilogue = tl_epilogue_for(plan->target.isa, plan->target.dtype,
                                                     settings->activation, settings->slope)};
    pass.epilogue.bias = packed->weights;
    ctx->flops +=
        2.0 * (double)(settings->window.size[0] * settings->window.size[1]) /
        (double)settings->groups *
        (settings->flags & TL_CONV_TRANSPOSED ? (double)tl_count(x) * (double)settings->outputs
                                              : (double)tl_count(y) * (double)settings->inputs);
    tl_nhwc_staging staging;
    if (!(settings->flags & TL_CONV_TRANSPOSED)) {
        TL_TRY(tl_nhwc_staging_open(ctx, plan->method, &plan->largest, x, y, residual, false,
                                    &staging));
        tl_nhwc_staging_run(ctx, &staging, &pass, residual);
        return TL_OK;
    }
    tl_tensor largest = phase_of(settings, y, (int64_t[]){0, 0});
    TL_TRY(tl_nhwc_staging_open(ctx, plan->method, &plan->largest, x, &largest, residual,
                                tl_is_strided(settings), &staging));
    for (int64_t row = 0; row < settings->window.stride[0] && row < y->shape[TL_H]; row++) {
        for (int64_t column = 0; column < settings->window.stride[1] && column < y->shape[TL_W];
             column++) {
            run_phase(ctx, packed, &staging, pass, residual, (int64_t[]){row, column});
        }
    }
    return TL_OK;
}
