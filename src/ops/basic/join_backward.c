/* The gradients of concatenate, stack and split. */
#include "ops/basic/backward.h"
#include "tensor/copy.h"
#include "tensor/view.h"

/* Each input gets a view of its part of the gradient. Stacked inputs lack the axis. */
static tl_status join_backward(tl_context *ctx, tl_node *node) {
    const tl_tensor *gradient = tl_gradient(node, 0);
    const size_t axis = tl_recorded_axis(node, gradient->rank);
    const bool stacked = tl_input(node, 0)->rank < gradient->rank;
    int64_t start = 0;
    for (size_t i = 0; i < tl_input_count(node); i++) {
        const int64_t size = stacked ? 1 : tl_input(node, i)->shape[axis];
        if (tl_wants(node, i)) {
            const tl_tensor part = stacked ? tl_selected(gradient, axis, start)
                                           : tl_sliced(gradient, axis, start, size, 1);
            TL_TRY(tl_pass_gradient(ctx, node, i, &part));
        }
        start += size;
    }
    return TL_OK;
}

/* Concatenates the parts' gradients, with zeros for a part that has none. */
static tl_status join_gradients(tl_context *ctx, tl_node *node) {
    const tl_tensor *x = tl_input(node, 0);
    const size_t axis = tl_recorded_axis(node, x->rank);
    tl_tensor *whole;
    TL_TRY(tl_result(ctx, tl_input_gradient(node, 0),
                     &(tl_result_spec){x->dtype, x->shape, x->rank, .like = x}, &whole));
    int64_t start = 0;
    for (size_t i = 0; i < tl_output_count(node); i++) {
        const tl_tensor part = tl_sliced(whole, axis, start, tl_output(node, i)->shape[axis], 1);
        if (tl_gradient(node, i) != NULL) {
            tl_copy_elements(ctx, tl_gradient(node, i), &part);
        } else {
            tl_fill_elements(ctx, 0, &part);
        }
        start += part.shape[axis];
    }
    return TL_OK;
}

static tl_status split_backward(tl_context *ctx, tl_node *node) {
    return TL_CALL(ctx, "split_backward", join_gradients(ctx, node));
}

const tl_rule tl_join_rule = {.backward = join_backward};
const tl_rule tl_split_rule = {.backward = split_backward};
