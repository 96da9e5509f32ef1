/* The gradient of dropout: the same mask, generated again. */
#include "tape/rule.h"
#include "train/loss/dropout.h"

static tl_status mask_gradient(tl_context *ctx, tl_node *node) {
    const tl_tensor *gradient = tl_gradient(node, 0);
    TL_TRY(tl_check_any_input(ctx, "gradient", gradient));
    return tl_apply_dropout(ctx, tl_attributes(node), gradient, tl_input(node, 0),
                            tl_input_gradient(node, 0));
}

static tl_status dropout_backward(tl_context *ctx, tl_node *node) {
    TL_TRY(tl_reuse_gradient(ctx, node, 0, 0));
    return TL_CALL(ctx, "dropout_backward", mask_gradient(ctx, node));
}

const tl_rule tl_dropout_rule = {.backward = dropout_backward};
