/* The gradients of flip and the triangular masks. */
#include "ops/basic/backward.h"
#include "tenlane/move.h"

static tl_status flip_backward(tl_context *ctx, tl_node *node) {
    const tl_axis_list flipped = tl_list_axes(*(const tl_axes *)tl_attributes(node));
    return tl_flip(ctx, tl_gradient(node, 0), flipped.axes, flipped.count,
                   tl_input_gradient(node, 0));
}

static tl_status lower_triangle_backward(tl_context *ctx, tl_node *node) {
    return tl_lower_triangle(ctx, tl_gradient(node, 0), *(const int64_t *)tl_attributes(node),
                             tl_input_gradient(node, 0));
}

static tl_status upper_triangle_backward(tl_context *ctx, tl_node *node) {
    return tl_upper_triangle(ctx, tl_gradient(node, 0), *(const int64_t *)tl_attributes(node),
                             tl_input_gradient(node, 0));
}

const tl_rule tl_flip_rule = {.backward = flip_backward};
const tl_rule tl_lower_triangle_rule = {.backward = lower_triangle_backward};
const tl_rule tl_upper_triangle_rule = {.backward = upper_triangle_backward};
