/* The gradients of 3-D convolution. That of the input is the opposite convolution. */
#include "ops/conv/backward/weight.h"
#include "ops/math/elementwise.h"
#include "ops/volume/slabs.h"
#include "tape/rule.h"
#include "tenlane/reduce.h"
#include "tensor/copy.h"

enum { X, WEIGHT, BIAS };

static tl_status input_gradient(tl_context *ctx, tl_node *node, const tl_tensor *gradient) {
    const tl_conv_3d *conv = tl_attributes(node);
    tl_conv_3d opposite = *conv;
    opposite.planar.inputs = conv->planar.outputs;
    opposite.planar.outputs = conv->planar.inputs;
    opposite.planar.flags ^= TL_CONV_TRANSPOSED;
    opposite.planar.extra[0] = opposite.planar.extra[1] = 0;
    const tl_tensor *x = tl_input(node, X), volume = tl_as_volume(x);
    tl_tensor y;
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    TL_TRY(tl_volume_result(ctx, x, volume.shape, tl_image_layout(&volume),
                            tl_input_gradient(node, X), &y));
    return tl_convolve_volumes(ctx, &opposite, gradient, tl_input(node, WEIGHT), NULL, &y);
}

/* The slab's `weight` is the sum so far. */
static tl_status add_slab(tl_context *ctx, const tl_slab *slab, const void *unused) {
    (void)unused;
    const bool transposed = slab->settings.flags & TL_CONV_TRANSPOSED;
    tl_tensor wide, narrow, planar, sum = slab->weight, *term;
    const int64_t *shape = sum.shape;
    TL_TRY(tl_unfold_slab(ctx, slab, &wide));
    TL_TRY(tl_narrow_images(ctx, slab, &narrow));
    TL_TRY(tl_temporary(ctx, sum.dtype, shape, sum.rank, &term));
    tl_reshaped(term, (int64_t[]){shape[0], shape[1] * shape[2], shape[3], shape[4]}, 4, &planar);
    TL_TRY(tl_sum_weight_gradient(ctx, &slab->settings, transposed ? &narrow : &wide,
                                  transposed ? &wide : &narrow, &planar));
    return tl_op_binary(ctx, TL_BINARY_ADD, &sum, term, &(tl_tensor *){&sum});
}

static tl_status weight_gradient(tl_context *ctx, tl_node *node, const tl_tensor *gradient) {
    const tl_conv_3d *conv = tl_attributes(node);
    const bool transposed = conv->planar.flags & TL_CONV_TRANSPOSED;
    const tl_tensor x = tl_as_volume(tl_input(node, X)), *weight = tl_input(node, WEIGHT);
    tl_tensor *sum;
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    TL_TRY(tl_result(ctx, tl_input_gradient(node, WEIGHT),
                     &(tl_result_spec){x.dtype, weight->shape, weight->rank, .like = weight},
                     &sum));
    tl_fill_elements(ctx, 0, sum);
    return tl_count(&x) == 0 ? TL_OK
                             : tl_for_each_slab(ctx, conv, transposed ? gradient : &x,
                                                transposed ? &x : gradient, sum, add_slab, NULL);
}

static tl_status convolve_3d_backward(tl_context *ctx, tl_node *node) {
    const tl_tensor gradient = tl_as_volume(tl_gradient(node, 0));
    if (tl_wants(node, BIAS)) {
        TL_TRY(tl_reduce(ctx, TL_REDUCE_SUM, &gradient, (int32_t[]){0, 2, 3, 4}, 4, false,
                         tl_input_gradient(node, BIAS)));
    }
    if (tl_wants(node, X)) {
        TL_TRY(TL_CALL(ctx, "convolve_3d_input_backward", input_gradient(ctx, node, &gradient)));
    }
    if (tl_wants(node, WEIGHT)) {
        TL_TRY(TL_CALL(ctx, "convolve_3d_weight_backward", weight_gradient(ctx, node, &gradient)));
    }
    return TL_OK;
}

static tl_node_set convolve_3d_saves(const tl_node *node) {
    return (tl_wants(node, X) ? TL_INPUT(WEIGHT) : 0) | (tl_wants(node, WEIGHT) ? TL_INPUT(X) : 0);
}

const tl_rule tl_convolve_3d_rule = {.backward = convolve_3d_backward,
                                     .also_saves = convolve_3d_saves};
