/* The layout of a convolution's packed weights: the bias, and then the method's
 * packed weights for each phase.
 *
 * A transposed convolution is done by polyphase decomposition. Outputs that are a stride apart use
 * the same taps, and each such set of outputs, a phase, is a plain convolution of stride 1 with
 * those taps reversed. Any other convolution has one phase. */
#ifndef TL_OPS_CONV_PLAN_H
#define TL_OPS_CONV_PLAN_H

#include "ops/conv/method.h"
#include "ops/conv/settings.h"
#include "ops/nn/layer.h"

struct tl_conv {
    tl_layer base;
    tl_conv_settings settings;
};

/* What the tape records of a layer, beside its packed tensor. */
typedef struct tl_conv_record {
    tl_conv_settings settings;
    tl_isa isa;
    const tl_gemm_config *gemm;
    ptrdiff_t weights_offset;
} tl_conv_record;

static inline int64_t tl_gcd(int64_t a, int64_t b) {
    while (b != 0) {
        int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* The taps of one phase are this far apart. */
static inline int64_t tl_tap_step(const tl_conv_settings *settings, size_t axis) {
    int64_t stride = settings->window.stride[axis];
    return settings->flags & TL_CONV_TRANSPOSED
               ? stride / tl_gcd(stride, settings->window.dilation[axis])
               : 1;
}

/* The phases along an axis that have any taps. A phase is identified by its first tap. */
static inline int64_t tl_phase_count(const tl_conv_settings *settings, size_t axis) {
    return tl_tap_step(settings, axis) < settings->window.size[axis] ? tl_tap_step(settings, axis)
                                                                     : settings->window.size[axis];
}

/* What the weights are packed for. The fields are those of tl_conv_shape. */
typedef struct tl_conv_target {
    tl_isa isa;
    tl_dtype dtype;
    bool transient;
} tl_conv_target;

static inline tl_conv_target tl_layer_target(tl_isa isa) {
    return (tl_conv_target){isa, TL_F32, false};
}

/* The plain convolution of the phase with these first taps, with no `gemm` yet. The phase that
 * starts at 0 and 0 is the largest. */
tl_conv_shape tl_phase_shape(tl_conv_target target, const tl_conv_settings *settings,
                             const int64_t first[2]);

/* How a layer's weights are laid out, and the method that runs it. */
typedef struct tl_conv_plan {
    tl_conv_target target;
    const tl_conv_method *method;
    tl_conv_shape largest;
    size_t bias_bytes, phase_bytes;
} tl_conv_plan;

/* `gemm` is the layer's. */
tl_conv_plan tl_conv_plan_of(tl_conv_target target, const tl_gemm_config *gemm,
                             const tl_conv_settings *settings);

/* The method that the shape calls for, whatever the values of the weights. */
const tl_conv_method *tl_conv_method_for(const tl_conv_settings *settings,
                                         const tl_conv_shape *largest);

/* The layer's GEMM config, or NULL if its method does no GEMM. */
const tl_gemm_config *tl_conv_select_gemm(tl_conv_target target, tl_features features,
                                          const tl_conv_settings *settings);

/* The config of one phase of a transposed convolution. */
const tl_gemm_config *tl_phase_gemm(const tl_conv_plan *plan, tl_conv_shape phase);

/* The size of all the packed weights. It saturates at SIZE_MAX. */
static inline size_t tl_conv_weight_bytes(const tl_conv_settings *settings,
                                          const tl_conv_plan *plan) {
    size_t phases = (size_t)(tl_phase_count(settings, 0) * tl_phase_count(settings, 1));
    return tl_size_sum(plan->bias_bytes, tl_size_product(plan->phase_bytes, phases));
}

/* Where a phase's weights start, in bytes. */
static inline size_t tl_phase_offset(const tl_conv_settings *settings, const tl_conv_plan *plan,
                                     const int64_t first[2]) {
    size_t phase = (size_t)(first[0] * tl_phase_count(settings, 1) + first[1]);
    return plan->bias_bytes + phase * plan->phase_bytes;
}

/* Packs or unpacks one phase, whose taps are `filters` and whose weights are at `packed`. */
typedef tl_status tl_phase_fn(tl_context *ctx, const tl_conv_shape *shape,
                              const tl_filters *filters, void *packed);

tl_status tl_for_each_phase(tl_context *ctx, const tl_conv_settings *settings,
                            const tl_conv_plan *plan, const tl_filters *filters, char *weights,
                            tl_phase_fn *visit);

#endif
