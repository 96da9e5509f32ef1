/* A convolution layer's settings, and the layout of its weights: the bias, and then the method's
 * packed weights for each phase.
 *
 * A transposed convolution is done by polyphase decomposition. Outputs that are a stride apart use
 * the same taps, and each such set of outputs, a phase, is a plain convolution of stride 1 with
 * those taps reversed. Any other convolution has one phase. */
#ifndef TL_OPS_CONV_PLAN_H
#define TL_OPS_CONV_PLAN_H

#include "ops/conv/method.h"
#include "ops/nn/layer.h"
#include "tenlane/conv.h"

/* What the values of the weights demand of the method. The layer's size does not depend on this, so
 * a board that holds the layer can take any later version of it. */
enum { TL_CONV_WEIGHTS_ORDINARY, TL_CONV_WEIGHTS_UNFIT_FOR_WINOGRAD, TL_CONV_WEIGHTS_NOT_FINITE };

typedef struct tl_conv_settings {
    int64_t inputs, outputs, groups;
    tl_window window;
    int64_t after[2], extra[2];
    double slope;
    tl_activation activation;
    uint32_t flags;
    uint32_t rank;    /* of the window, as the user sees it */
    uint32_t weights; /* one of the TL_CONV_WEIGHTS_ codes */
} tl_conv_settings;

struct tl_conv {
    tl_layer base;
    tl_conv_settings settings;
};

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

/* The plain convolution of the phase with these first taps, with no `gemm` yet. The phase that
 * starts at 0 and 0 is the largest. */
tl_conv_shape tl_phase_shape(tl_isa isa, const tl_conv_settings *settings, const int64_t first[2]);

/* How a layer's weights are laid out, and the method that runs it. */
typedef struct tl_conv_plan {
    const tl_conv_method *method;
    tl_conv_shape largest;
    size_t bias_bytes, phase_bytes;
} tl_conv_plan;

/* `gemm` is the layer's. */
tl_conv_plan tl_conv_plan_of(tl_isa isa, const tl_gemm_config *gemm,
                             const tl_conv_settings *settings);

/* The method that the shape calls for, whatever the values of the weights. */
const tl_conv_method *tl_conv_method_for(const tl_conv_settings *settings,
                                         const tl_conv_shape *largest);

/* The layer's GEMM config, or NULL if its method does no GEMM. */
const tl_gemm_config *tl_conv_select_gemm(tl_cpu cpu, const tl_conv_settings *settings);

/* The config of one phase of a transposed convolution. */
const tl_gemm_config *tl_phase_gemm(const tl_conv_plan *plan, tl_conv_shape phase);

static inline float *tl_phase_weights(const tl_layer *layer, const tl_conv_settings *settings,
                                      const tl_conv_plan *plan, const int64_t first[2]) {
    size_t phase = (size_t)(first[0] * tl_phase_count(settings, 1) + first[1]);
    return (float *)(layer->weights + plan->bias_bytes + phase * plan->phase_bytes);
}

#endif
