/* The backward rules of tl_convolve and of the convolution layer. An input's gradient is the
 * opposite convolution, transposed or plain, with the same weight. */
#include "ops/basic/backward.h"
#include "ops/conv/backward/weight.h"
#include "ops/conv/plan.h"
#include "ops/conv/transient.h"
#include "ops/math/activation_backward.h"
#include "tape/rule.h"
#include "tenlane/reduce.h"

enum { X, WEIGHT, BIAS, RESIDUAL = 1 };

static tl_node_set activation_saves(const tl_conv_settings *settings) {
    const bool needs_result = settings->activation != TL_ACTIVATION_NONE &&
                              tl_activation_saves_result(settings->activation, settings->slope);
    return needs_result ? TL_OUTPUT(0) : 0;
}

/* The gradient of the activation's input. */
static tl_status deactivate(tl_context *ctx, tl_node *node, const tl_conv_settings *settings,
                            const tl_tensor **gradient) {
    *gradient = tl_gradient(node, 0);
    if (settings->activation == TL_ACTIVATION_NONE) {
        return TL_OK;
    }
    const tl_tensor *saved =
        activation_saves(settings) != 0 ? tl_output(node, 0) : tl_kept(node, 0);
    tl_tensor **result = tl_intermediate(node);
    TL_TRY(tl_activation_backward(ctx, settings->activation, settings->slope, *gradient, saved,
                                  result));
    *gradient = *result;
    return TL_OK;
}

/* `x` gives only its shape and layout. */
static tl_status input_gradient(tl_context *ctx, const tl_conv_settings *settings,
                                const tl_tensor *x, const tl_tensor *weight,
                                const tl_tensor *gradient, tl_tensor **result) {
    TL_TRY(tl_check_any_input(ctx, "weight", weight));
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    tl_conv_settings opposite = *settings;
    opposite.inputs = settings->outputs;
    opposite.outputs = settings->inputs;
    opposite.flags ^= TL_CONV_TRANSPOSED;
    opposite.activation = TL_ACTIVATION_NONE;
    const tl_tensor image = tl_as_image(x, settings->rank);
    tl_tensor *y;
    TL_TRY(tl_image_result(ctx, x, settings->rank, image.shape + TL_C, (tl_result_spec){0}, result,
                           &y));
    const tl_tensor from = tl_as_image(gradient, settings->rank),
                    to = tl_as_image(y, settings->rank);
    return tl_convolve_images(ctx, opposite, &from, weight, NULL, &to);
}

/* `weight` gives only its shape and layout. */
static tl_status weight_gradient(tl_context *ctx, const tl_conv_settings *settings,
                                 const tl_tensor *x, const tl_tensor *weight,
                                 const tl_tensor *gradient, tl_tensor **result) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    const tl_result_spec spec = {weight->dtype, weight->shape, weight->rank, .like = weight,
                                 .work_layout = tl_image_layout(weight)};
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &spec, &y));
    const size_t rank = settings->rank;
    const tl_tensor images[] = {tl_as_image(x, rank), tl_as_image(gradient, rank),
                                tl_as_image(y, rank)};
    return tl_sum_weight_gradient(ctx, settings, &images[0], &images[1], &images[2]);
}

static tl_status bias_gradient(tl_context *ctx, const tl_conv_settings *settings,
                               const tl_tensor *gradient, tl_tensor **result) {
    const size_t channels = gradient->rank - 1 - settings->rank;
    const tl_axis_list others =
        tl_list_axes(tl_axis_range(0, channels) | tl_axis_range(channels + 1, gradient->rank));
    return tl_reduce(ctx, TL_REDUCE_SUM, gradient, others.axes, others.count, false, result);
}

static tl_status convolve_backward(tl_context *ctx, tl_node *node) {
    const tl_conv_settings *settings = tl_attributes(node);
    const tl_tensor *x = tl_input(node, X), *weight = tl_input(node, WEIGHT), *gradient;
    TL_TRY(deactivate(ctx, node, settings, &gradient));
    if (tl_wants(node, BIAS)) {
        TL_TRY(bias_gradient(ctx, settings, gradient, tl_input_gradient(node, BIAS)));
    }
    /* This comes first, so that its packed weight is freed before the weight's gradient exists. */
    if (tl_wants(node, X)) {
        TL_TRY(TL_CALL(
            ctx, "convolve_input_backward",
            input_gradient(ctx, settings, x, weight, gradient, tl_input_gradient(node, X))));
    }
    if (tl_wants(node, WEIGHT)) {
        TL_TRY(TL_CALL(
            ctx, "convolve_weight_backward",
            weight_gradient(ctx, settings, x, weight, gradient, tl_input_gradient(node, WEIGHT))));
    }
    return TL_OK;
}

static tl_node_set convolve_saves(const tl_node *node) {
    return (tl_wants(node, X) ? TL_INPUT(WEIGHT) : 0) | (tl_wants(node, WEIGHT) ? TL_INPUT(X) : 0) |
           activation_saves(tl_attributes(node));
}

const tl_rule tl_convolve_rule = {.backward = convolve_backward, .also_saves = convolve_saves};

/* The layer's weight, with its norm folded in, from `packed`. It is channels-last, as the packed
 * filters are. */
static tl_status unpack(tl_context *ctx, const tl_conv_record *layer, const tl_tensor *packed,
                        tl_tensor **weight) {
    const tl_conv_settings *settings = &layer->settings;
    const bool transposed = settings->flags & TL_CONV_TRANSPOSED;
    const int64_t shape[] = {transposed ? settings->inputs : settings->outputs,
                             (transposed ? settings->outputs : settings->inputs) / settings->groups,
                             settings->window.size[2 - settings->rank], settings->window.size[1]};
    TL_TRY(tl_check_any_input(ctx, "packed", packed));
    TL_TRY(tl_temporary(ctx, TL_F32, shape, 2 + settings->rank, weight));
    tl_set_layout(*weight, TL_LAYOUT_CHANNELS_LAST);
    const tl_conv_plan plan = tl_conv_plan_of(tl_layer_target(layer->isa), layer->gemm, settings);
    const tl_filters filters = {ctx->isa, TL_F32, .weight = tl_as_filters(settings, *weight)};
    return tl_for_each_phase(ctx, settings, &plan, &filters, packed->data + layer->weights_offset,
                             plan.method->unpack);
}

static tl_status layer_input_gradient(tl_context *ctx, tl_node *node, const tl_tensor *gradient) {
    const tl_conv_record *layer = tl_attributes(node);
    tl_tensor *weight;
    TL_TRY(unpack(ctx, layer, tl_kept(node, tl_kept_count(node) - 1), &weight));
    return input_gradient(ctx, &layer->settings, tl_input(node, X), weight, gradient,
                          tl_input_gradient(node, X));
}

static tl_status layer_backward(tl_context *ctx, tl_node *node) {
    const tl_conv_record *layer = tl_attributes(node);
    const tl_tensor *gradient;
    TL_TRY(deactivate(ctx, node, &layer->settings, &gradient));
    if (tl_wants(node, X)) {
        TL_TRY(TL_CALL(ctx, "conv_backward", layer_input_gradient(ctx, node, gradient)));
    }
    return tl_wants(node, RESIDUAL) ? tl_pass_gradient(ctx, node, RESIDUAL, gradient) : TL_OK;
}

static tl_node_set layer_saves(const tl_node *node) {
    return activation_saves(&((const tl_conv_record *)tl_attributes(node))->settings);
}

const tl_rule tl_conv_forward_rule = {.backward = layer_backward, .also_saves = layer_saves};
