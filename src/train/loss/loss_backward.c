/* The gradients of the elementwise losses. */
#include "tape/rule.h"
#include "tenlane/elementwise.h"
#include "train/loss/loss.h"

static tl_status derive(tl_context *ctx, const tl_loss *loss, size_t input, double scale,
                        const tl_tensor *const inputs[4], tl_tensor **result) {
    const tl_tensor *x = inputs[input];
    tl_tensor *y;
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){x->dtype, x->shape, x->rank, .like = x}, &y));
    tl_map_loss(ctx, loss, input == 0 ? TL_LOSS_BY_X : TL_LOSS_BY_TARGET, scale, inputs, y);
    return TL_OK;
}

/* The result's gradient joins the scale if it is one number, and otherwise the weight. */
static tl_status loss_backward(tl_context *ctx, tl_node *node) {
    const tl_loss *loss = tl_attributes(node);
    const tl_tensor *x = tl_input(node, 0), *weight = tl_input(node, 2);
    const tl_tensor *gradient = tl_gradient(node, 0);
    double scale = 1;
    if (loss->reduction != TL_REDUCTION_NONE) {
        scale = tl_only_element(ctx, gradient) / tl_loss_divisor(loss->reduction, x);
    } else if (weight == NULL) {
        weight = gradient;
    } else {
        tl_tensor **product = tl_intermediate(node);
        TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, gradient, weight, product));
        weight = *product;
    }
    const tl_tensor *inputs[] = {x, tl_input(node, 1), weight, tl_input(node, 3)};
    for (size_t input = 0; input < 2; input++) {
        if (tl_wants(node, input)) {
            TL_TRY(
                TL_CALL(ctx, "loss_backward",
                        derive(ctx, loss, input, scale, inputs, tl_input_gradient(node, input))));
        }
    }
    return TL_OK;
}

const tl_rule tl_loss_rule = {
    .backward = loss_backward, .saves = TL_ALL_INPUTS, .constants = TL_INPUT(2) | TL_INPUT(3)};
