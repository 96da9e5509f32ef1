/* The gradients of cross-entropy, for the logits and for a target of probabilities. */
#include "tape/rule.h"
#include "train/loss/cross_entropy.h"

static tl_status derive(tl_context *ctx, tl_node *node, size_t input) {
    const tl_cross_entropy_call *call = tl_attributes(node);
    const tl_tensor *inputs[] = {tl_input(node, 0), tl_input(node, 1), tl_input(node, 2)};
    const tl_tensor *x = inputs[input], *gradient = tl_gradient(node, 0);
    tl_tensor *y;
    TL_TRY(tl_result(ctx, tl_input_gradient(node, input),
                     &(tl_result_spec){x->dtype, x->shape, x->rank, .like = x}, &y));
    const bool reduces = call->reduction != TL_REDUCTION_NONE;
    return tl_run_cross_entropy(ctx, input == 0 ? TL_LOSS_BY_X : TL_LOSS_BY_TARGET, call, inputs,
                                reduces ? tl_only_element(ctx, gradient) / call->divisor : 1,
                                reduces ? NULL : gradient, y);
}

static tl_status cross_entropy_backward(tl_context *ctx, tl_node *node) {
    for (size_t input = 0; input < 2; input++) {
        if (tl_wants(node, input)) {
            TL_TRY(TL_CALL(ctx, "cross_entropy_backward", derive(ctx, node, input)));
        }
    }
    return TL_OK;
}

const tl_rule tl_cross_entropy_rule = {
    .backward = cross_entropy_backward, .saves = TL_ALL_INPUTS, .constants = TL_INPUT(2)};
