/* Turning a MatMul or a Gemm by a constant matrix, and its epilogue, into one tenlane.Linear. */
#include "graph/passes/epilogue.h"
#include "tenlane/elementwise.h"
#include "tensor/check.h"
#include "tensor/view.h"

static bool is_weight(const tl_tensor *x) {
    return x != NULL && x->rank == 2 && tl_is_float(x->dtype) && tl_count(x) != 0;
}

static bool swaps_axes(const tl_graph_node *transpose) {
    const tl_ints order = tl_node_ints(transpose, "perm");
    return order.items == NULL || (order.count == 2 && order.items[0] == 1 && order.items[1] == 0);
}

/* Replaces `*weight` by a copy in which each output has its `scale`. */
static tl_status scale_outputs(tl_context *ctx, tl_module *module, tl_graph_value *scale,
                               size_t output_axis, tl_graph_value **weight) {
    const tl_tensor *matrix;
    tl_tensor *scaled = NULL;
    TL_TRY(tl_graph_read(ctx, *weight, &matrix));
    const tl_tensor factors = tl_unsqueezed(scale->constant, 1 - output_axis);
    TL_TRY(tl_binary(ctx, TL_BINARY_MULTIPLY, matrix, &factors, &scaled));
    tl_graph_prune(scale);
    return tl_adopt_constant(ctx, module, scaled, weight);
}

/* Microsoft's Attention starts with a projection, which becomes a layer of its own. */
static tl_status split_projection(tl_context *ctx, tl_graph_node *node) {
    const tl_tensor *weight = tl_node_constant(node, 1);
    if (!is_weight(weight) || tl_node_input(node, 6) != NULL) {
        return TL_OK;
    }
    tl_graph_value *projected;
    const tl_node_spec layer = {
        "Linear", "tenlane",
        TL_OPERANDS(tl_node_input(node, 0), tl_node_input(node, 1), tl_node_input(node, 2)),
        TL_WITH(TL_INT_ATTR("output_axis", 1))};
    TL_TRY(tl_insert_value(ctx, node, &layer, &projected));
    return tl_graph_rewrite(
        ctx, node,
        &(tl_node_spec){"ProjectedAttention", "tenlane",
                        TL_OPERANDS(projected, tl_node_input(node, 3), tl_node_input(node, 4),
                                    tl_node_input(node, 5)),
                        .attributes = node->attributes, .attribute_count = node->attribute_count});
}

tl_status tl_fuse_linear(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    tl_graph_value *x = tl_node_input(node, 0), *weight = tl_node_input(node, 1);
    tl_graph_value *added = tl_node_input(node, 2);
    if (tl_node_is_in(node, TL_DOMAIN_MICROSOFT, "Attention")) {
        return split_projection(ctx, node);
    }
    if (!tl_node_is_any(node, "MatMul Gemm") || tl_node_int(node, "transA", 0) != 0 ||
        tl_node_float(node, "alpha", 1) != 1 ||
        (added != NULL && tl_node_float(node, "beta", 1) != 1)) {
        return TL_OK;
    }
    size_t output_axis = tl_node_int(node, "transB", 0) != 0 ? 0 : 1;
    bool is_shared = weight->use_count > 1;
    const tl_graph_node *transpose = tl_made_by(weight, "Transpose");
    if (transpose != NULL && swaps_axes(transpose)) {
        weight = tl_node_input(transpose, 0);
        output_axis = 1 - output_axis;
        is_shared |= weight->use_count > 1;
    }
    const tl_tensor *matrix = weight->constant;
    if (!is_weight(matrix)) {
        return TL_OK;
    }
    const bool is_gemm = tl_node_is(node, "Gemm");
    tl_layer_tail tail = {.channels = matrix->shape[output_axis],
                          .rank = is_gemm ? 2 : x->rank,
                          .dtype = matrix->dtype,
                          .is_shared = is_shared,
                          .last = node};
    const bool is_bias =
        tl_is_per_channel(&tail, added) && tl_count(added->constant) == tail.channels;
    *(is_bias ? &tail.bias : &tail.residual) = added;
    TL_TRY(tl_take_tail(ctx, &tail));
    if (tail.scale != NULL) {
        TL_TRY(scale_outputs(ctx, sweep->module, tail.scale, output_axis, &weight));
    }
    return tl_graph_rewrite(
        ctx, tail.last,
        &(tl_node_spec){
            "Linear", "tenlane", node->name, TL_OPERANDS(x, weight, tail.bias, tail.residual),
            TL_WITH(TL_INT_ATTR("output_axis", (int64_t)output_axis),
                    TL_INT_ATTR("is_matrix", is_gemm), TL_INT_ATTR("activation", tail.activation),
                    TL_FLOAT_ATTR("slope", tail.slope))});
}
