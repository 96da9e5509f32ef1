/* The gradient of softmax within segments: y * (gradient - the segment's sum of y * gradient). */
#include "ops/scatter/segment_softmax.h"
#include "tape/rule.h"
#include "tenlane/elementwise.h"
#include "tenlane/index.h"

static tl_status segment_softmax_backward(tl_context *ctx, tl_node *node) {
    const tl_segmenting *how = tl_attributes(node);
    const tl_tensor *y = tl_output(node, 0), *gradient = tl_gradient(node, 0);
    const int32_t axis = (int32_t)how->axis;
    tl_tensor shaped = *y, **sums = tl_intermediate(node), **result = tl_input_gradient(node, 0);
    shaped.shape[axis] = how->count;
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, y, gradient, result));
    TL_TRY(tl_tensor_zeros(ctx, y->dtype, shaped.shape, shaped.rank, sums));
    TL_TRY(tl_index_add(ctx, *sums, axis, tl_kept(node, 0), *result, sums));
    TL_TRY(tl_index_select(ctx, *sums, axis, tl_kept(node, 0), result));
    TL_TRY(tl_binary(ctx, TL_BINARY_SUBTRACT, gradient, *result, result));
    return tl_binary(ctx, TL_BINARY_MULTIPLY, *result, y, result);
}

const tl_rule tl_segment_softmax_rule = {segment_softmax_backward, .saves = TL_OUTPUT(0)};
