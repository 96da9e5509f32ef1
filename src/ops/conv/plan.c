/* From a convolution's settings to its phases, its method and the layout of its weights. */
#include "ops/conv/plan.h"

#include "kernels/gemm/gemm.h"
#include "tensor/view.h"

tl_conv_shape tl_phase_shape(tl_conv_target target, const tl_conv_settings *settings,
                             const int64_t first[2]) {
    const bool transposed = settings->flags & TL_CONV_TRANSPOSED;
    tl_conv_shape shape = {.isa = target.isa,
                           .dtype = target.dtype,
                           .transient = target.transient,
                           .inputs = (size_t)settings->inputs,
                           .outputs = (size_t)settings->outputs,
                           .groups = (size_t)settings->groups,
                           .window = settings->window,
                           .padding = TL_PADDING_EITHER};
    if (settings->weights == TL_CONV_WEIGHTS_NOT_FINITE) {
        shape.padding = transposed ? TL_PADDING_SKIPPED : TL_PADDING_MULTIPLIED;
    }
    for (size_t axis = 0; transposed && axis < 2; axis++) {
        int64_t step = tl_tap_step(settings, axis);
        shape.window.size[axis] = (settings->window.size[axis] - first[axis] + step - 1) / step;
        shape.window.dilation[axis] =
            settings->window.dilation[axis] * step / settings->window.stride[axis];
        shape.window.stride[axis] = 1;
    }
    return shape;
}

const tl_conv_method *tl_conv_method_for(const tl_conv_settings *settings,
                                         const tl_conv_shape *largest) {
    if (largest->dtype != TL_F32) {
        return &tl_conv_igemm;
    }
    if (tl_is_depthwise(settings)) {
        return &tl_conv_depthwise;
    }
    if (tl_grouped_suits(largest)) {
        return &tl_conv_grouped;
    }
    bool allows_winograd = !(settings->flags & TL_CONV_NO_WINOGRAD);
    if (settings->flags & TL_CONV_TRANSPOSED) {
        allows_winograd = allows_winograd && largest->transient && !tl_is_strided(settings);
    }
    return allows_winograd && tl_winograd_suits(largest) ? &tl_conv_winograd : &tl_conv_igemm;
}

tl_conv_plan tl_conv_plan_of(tl_conv_target target, const tl_gemm_config *gemm,
                             const tl_conv_settings *settings) {
    tl_conv_plan plan = {.target = target};
    plan.largest = tl_phase_shape(target, settings, (int64_t[]){0, 0});
    plan.method = tl_conv_method_for(settings, &plan.largest);
    plan.bias_bytes = tl_size_aligned((size_t)settings->outputs * tl_element_size(target.dtype));
    plan.largest.gemm = gemm;
    plan.phase_bytes = plan.method->weight_bytes(&plan.largest);
    if (plan.method == &tl_conv_winograd && settings->weights != TL_CONV_WEIGHTS_ORDINARY) {
        plan.method = &tl_conv_igemm; /* whose weights are the first part of Winograd's */
    }
    return plan;
}

const tl_gemm_config *tl_conv_select_gemm(tl_conv_target target, tl_features features,
                                          const tl_conv_settings *settings) {
    tl_conv_shape largest = tl_phase_shape(target, settings, (int64_t[]){0, 0});
    const tl_conv_method *method = tl_conv_method_for(settings, &largest);
    if (method->select_gemm == NULL) {
        return NULL;
    }
    /* The phases differ in shape, and only the default config is sure to take them all. */
    return settings->flags & TL_CONV_TRANSPOSED
               ? tl_default_gemm_for(target.isa, target.dtype)
               : method->select_gemm((tl_cpu){target.isa, features}, &largest);
}

/* A phase may use a quicker config than the layer's, and its weights fit the same room. The packed
 * header does not record that choice, so it must not depend on the CPU's features. */
const tl_gemm_config *tl_phase_gemm(const tl_conv_plan *plan, tl_conv_shape phase) {
    if (plan->largest.gemm == NULL) {
        return NULL;
    }
    return plan->method->select_gemm((tl_cpu){.isa = phase.isa}, &phase);
}

static tl_status visit_phase(tl_context *ctx, const tl_conv_settings *settings,
                             const tl_conv_plan *plan, tl_filters taps, const int64_t first[2],
                             char *weights, tl_phase_fn *visit) {
    const bool transposed = settings->flags & TL_CONV_TRANSPOSED;
    tl_conv_shape shape = tl_phase_shape(plan->target, settings, first);
    shape.gemm = transposed ? tl_phase_gemm(plan, shape) : plan->largest.gemm;
    for (size_t axis = 0; transposed && axis < 2; axis++) {
        int64_t count = shape.window.size[axis];
        int64_t step = tl_tap_step(settings, axis);
        taps.weight = tl_sliced(&taps.weight, TL_FILTER_ROW + axis,
                                first[axis] + (count - 1) * step, count, -step);
    }
    return visit(ctx, &shape, &taps, weights + tl_phase_offset(settings, plan, first));
}

tl_status tl_for_each_phase(tl_context *ctx, const tl_conv_settings *settings,
                            const tl_conv_plan *plan, const tl_filters *filters, char *weights,
                            tl_phase_fn *visit) {
    for (int64_t row = 0; row < tl_phase_count(settings, 0); row++) {
        for (int64_t column = 0; column < tl_phase_count(settings, 1); column++) {
            TL_TRY(visit_phase(ctx, settings, plan, *filters, (int64_t[]){row, column}, weights,
                               visit));
        }
    }
    return TL_OK;
}
