/* The gradients of 3-D pooling: those of its two stages, in reverse. The first maximum of the first
 * slice that has one is the first of the whole window, as in PyTorch. */
#include "ops/image/pooling_backward.h"

#include "ops/volume/pooling.h"
#include "tape/rule.h"

static tl_status unpool(tl_context *ctx, tl_node *node, bool is_average) {
    const tl_pooling_3d *pooling = tl_attributes(node);
    const tl_layout layout = pooling->layout;
    const tl_tensor volume = tl_as_volume(tl_input(node, 0)), *x = &volume;
    const tl_tensor given = tl_as_volume(tl_gradient(node, 0)), *gradient = &given;
    tl_tensor y, *slices;
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    TL_TRY(
        tl_volume_result(ctx, tl_input(node, 0), x->shape, layout, tl_input_gradient(node, 0), &y));
    if (tl_count(&y) == 0) {
        return TL_OK;
    }
    TL_TRY(tl_convert_if_needed(ctx, &gradient, x->dtype, layout));
    if (!is_average) {
        TL_TRY(tl_convert_if_needed(ctx, &x, x->dtype, layout));
    }
    TL_TRY(tl_pooled_slices(ctx, x, gradient, &slices));
    tl_pooling_backward_fn *stage =
        is_average ? tl_op_average_pool_backward : tl_op_max_pool_backward;

    tl_tensor input = tl_depth_signals_of(is_average ? slices : tl_kept(node, 0), layout);
    tl_tensor from = tl_depth_signals_of(gradient, layout),
              to = tl_depth_signals_of(slices, layout);
    TL_TRY(stage(ctx, &pooling->depth, &input, &from, &(tl_tensor *){&to}));
    input = tl_slices_of(is_average ? &y : x, layout);
    from = tl_slices_of(slices, layout);
    to = tl_slices_of(&y, layout);
    return stage(ctx, &pooling->planar, &input, &from, &(tl_tensor *){&to});
}

static tl_status max_pool_3d_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "max_pool_3d_backward", unpool(ctx, node, false));
}

static tl_status average_pool_3d_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "average_pool_3d_backward", unpool(ctx, node, true));
}

const tl_rule tl_max_pool_3d_rule = {.backward = max_pool_3d_backward, .saves = TL_INPUT(0)};
const tl_rule tl_average_pool_3d_rule = {.backward = average_pool_3d_backward};
