/* From a convolution layer's settings to its phases, its method and the layout of its weights. */
#include "ops/conv/plan.h"

#include "kernels/gemm/gemm.h"

tl_conv_shape tl_phase_shape(tl_isa isa, const tl_conv_settings *settings, const int64_t first[2]) {
    const bool transposed = settings->flags & TL_CONV_TRANSPOSED;
    tl_conv_shape shape = {.isa = isa,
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
    if (settings->groups > 1 && settings->groups == settings->inputs &&
        settings->groups == settings->outputs) {
        return &tl_conv_depthwise;
    }
    if (tl_grouped_suits(largest)) {
        return &tl_conv_grouped;
    }
    bool allows_winograd = !(settings->flags & (TL_CONV_TRANSPOSED | TL_CONV_NO_WINOGRAD));
    return allows_winograd && tl_winograd_suits(largest) ? &tl_conv_winograd : &tl_conv_igemm;
}

tl_conv_plan tl_conv_plan_of(tl_isa isa, const tl_gemm_config *gemm,
                             const tl_conv_settings *settings) {
    tl_conv_plan plan;
    plan.largest = tl_phase_shape(isa, settings, (int64_t[]){0, 0});
    plan.method = tl_conv_method_for(settings, &plan.largest);
    plan.bias_bytes = tl_size_aligned((size_t)settings->outputs * sizeof(float));
    plan.largest.gemm = gemm;
    plan.phase_bytes = plan.method->weight_bytes(&plan.largest);
    if (plan.method == &tl_conv_winograd && settings->weights != TL_CONV_WEIGHTS_ORDINARY) {
        plan.method = &tl_conv_igemm; /* whose weights are the first part of Winograd's */
    }
    return plan;
}

const tl_gemm_config *tl_conv_select_gemm(tl_cpu cpu, const tl_conv_settings *settings) {
    tl_conv_shape largest = tl_phase_shape(cpu.isa, settings, (int64_t[]){0, 0});
    const tl_conv_method *method = tl_conv_method_for(settings, &largest);
    if (method->select_gemm == NULL) {
        return NULL;
    }
    /* The phases differ in shape, and only the default config is sure to take them all. */
    return settings->flags & TL_CONV_TRANSPOSED ? tl_default_gemm_for(cpu.isa, TL_F32)
                                                : method->select_gemm(cpu, &largest);
}

/* A phase may use a quicker config than the layer's, and its weights fit the same room. The packed
 * header does not record that choice, so it must not depend on the CPU's features. */
const tl_gemm_config *tl_phase_gemm(const tl_conv_plan *plan, tl_conv_shape phase) {
    if (plan->largest.gemm == NULL) {
        return NULL;
    }
    return plan->method->select_gemm((tl_cpu){.isa = phase.isa}, &phase);
}
