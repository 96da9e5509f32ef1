/* Removing the nodes that change nothing, and writing others in the one form that later passes
 * look for. */
#include "graph/passes/match.h"
#include "tensor/check.h"

/* Whether `value` is the whole shape of `x`. */
static bool is_shape_of(const tl_graph_value *value, const tl_graph_value *x) {
    const tl_graph_node *shape = tl_made_by(value, "Shape");
    return shape != NULL && tl_node_input(shape, 0) == x && tl_node_int(shape, "start", 0) == 0 &&
           tl_node_attr(shape, "end") == NULL;
}

/* Whether `value` is `number` everywhere, and cannot change the shape of `x` by broadcasting. */
static bool is_neutral(const tl_graph_value *value, const tl_graph_value *x, double number) {
    const tl_graph_node *filled = tl_made_by(value, "ConstantOfShape");
    double found = 0;
    if (filled == NULL) {
        return tl_is_scalar_for(value, x, &found) && found == number;
    }
    const tl_attribute *element = tl_node_attr(filled, "value");
    return is_shape_of(tl_node_input(filled, 0), x) &&
           (element == NULL
                ? number == 0
                : tl_equals(&(tl_graph_value){.constant = (tl_tensor *)element->tensor}, number));
}

static bool is_identity_order(tl_ints order, const tl_graph_value *x) {
    bool is_identity = order.count != 0 && (x->rank < 0 || (size_t)x->rank == order.count);
    for (size_t i = 0; i < order.count; i++) {
        is_identity &= order.items[i] == (int64_t)i;
    }
    return is_identity;
}

static bool pads_nothing(const tl_graph_node *node) {
    tl_ints pads;
    bool is_zero = tl_node_list(node, "pads", 1, &pads) && tl_node_input(node, 3) == NULL &&
                   (int64_t)pads.count == 2 * (int64_t)tl_node_input(node, 0)->rank;
    for (size_t i = 0; is_zero && i < pads.count; i++) {
        is_zero = pads.items[i] == 0;
    }
    return is_zero;
}

/* The input that the node's first output always equals, or NULL. */
static tl_graph_value *passed_through(const tl_graph_node *node) {
    tl_graph_value *x = tl_node_input(node, 0), *y = tl_node_input(node, 1);
    if (tl_node_is_any(node, "Add Sub Mul Div Pow")) {
        const double neutral = tl_node_is_any(node, "Add Sub") ? 0 : 1;
        return is_neutral(y, x, neutral)                                      ? x
               : tl_node_is_any(node, "Add Mul") && is_neutral(x, y, neutral) ? y
                                                                              : NULL;
    }
    tl_slice_bounds bounds;
    const bool is_identity =
        tl_node_is(node, "Identity") ||
        (tl_node_is(node, "Dropout") &&
         (tl_node_input(node, 2) == NULL || tl_equals(tl_node_input(node, 2), 0))) ||
        (tl_node_is(node, "Cast") && x->dtype == tl_dtype_of_onnx(tl_node_int(node, "to", 0))) ||
        (tl_node_is(node, "Transpose") && is_identity_order(tl_node_ints(node, "perm"), x)) ||
        (tl_node_is(node, "Pad") && pads_nothing(node)) ||
        (tl_node_is_any(node, "Reshape Expand") && is_shape_of(y, x)) ||
        (tl_is_plain_slice(node, &bounds) && bounds.start == 0 && bounds.end == INT64_MAX &&
         bounds.axis < x->rank && bounds.axis >= -(int64_t)x->rank);
    return is_identity ? x : NULL;
}

static bool is_permutation(tl_ints order) {
    uint32_t seen = 0;
    for (size_t i = 0; i < order.count && order.count <= TL_MAX_RANK; i++) {
        seen |= (uint64_t)order.items[i] < order.count ? 1U << order.items[i] : 0;
    }
    return seen != 0 && seen == (1U << order.count) - 1;
}

static tl_status transpose(tl_context *ctx, tl_graph_node *node, tl_graph_value *x,
                           const int64_t *order, size_t rank) {
    return tl_graph_rewrite(
        ctx, node,
        &(tl_node_spec){"Transpose", TL_OPERANDS(x), TL_WITH(TL_INTS_ATTR("perm", order, rank))});
}

static tl_status join_transposes(tl_context *ctx, tl_graph_node *node) {
    const tl_graph_node *inner = tl_made_by(tl_node_input(node, 0), "Transpose");
    const tl_ints first = inner != NULL ? tl_node_ints(inner, "perm") : (tl_ints){0};
    const tl_ints second = tl_node_ints(node, "perm");
    if (first.count != second.count || !is_permutation(first) || !is_permutation(second)) {
        return TL_OK;
    }
    int64_t order[TL_MAX_RANK];
    for (size_t i = 0; i < first.count; i++) {
        order[i] = first.items[second.items[i]];
    }
    return transpose(ctx, node, tl_node_input(inner, 0), order, first.count);
}

/* Whether `value` is `shape(x)[start:end]`, for a negative `start` and an `end` of at most 0, which
 * stands for the rank. */
static bool is_part_of_shape(const tl_graph_value *value, const tl_graph_value *x, int64_t start,
                             int64_t end) {
    tl_slice_bounds bounds;
    return value != NULL && tl_is_plain_slice(value->producer, &bounds) &&
           is_shape_of(tl_node_input(value->producer, 0), x) &&
           (bounds.start == start || (start == -x->rank && bounds.start < start)) &&
           (end == 0 ? bounds.end >= x->rank : bounds.end == end);
}

/* PyTorch's dynamo exporter swaps the last two axes of `[..., S, E]` by reshaping to `[-1, S, E]`,
 * transposing and reshaping back, and the first reshape may have to copy. */
static tl_status recognise_swap(tl_context *ctx, tl_graph_node *node) {
    const tl_graph_node *swap = tl_made_by(tl_node_input(node, 0), "Transpose");
    const tl_graph_node *flatten = tl_made_by(tl_operand_of(swap, 0), "Reshape");
    const tl_graph_node *flat = tl_made_by(tl_operand_of(flatten, 1), "Concat");
    const tl_graph_node *whole = tl_made_by(tl_node_input(node, 1), "Concat");
    tl_graph_value *x = tl_operand_of(flatten, 0);
    if (flat == NULL || whole == NULL || flat->input_count != 3 || whole->input_count != 3 ||
        x->rank < 2) {
        return TL_OK;
    }
    const tl_ints inner = tl_node_ints(swap, "perm");
    if (inner.count != 3 || inner.items[0] != 0 || inner.items[1] != 2 || inner.items[2] != 1 ||
        !tl_equals(tl_node_input(flat, 0), -1) ||
        !is_part_of_shape(tl_node_input(flat, 1), x, -2, -1) ||
        !is_part_of_shape(tl_node_input(flat, 2), x, -1, 0) ||
        !is_part_of_shape(tl_node_input(whole, 0), x, -x->rank, -2) ||
        !is_part_of_shape(tl_node_input(whole, 1), x, -1, 0) ||
        !is_part_of_shape(tl_node_input(whole, 2), x, -2, -1)) {
        return TL_OK;
    }
    int64_t order[TL_MAX_RANK];
    for (int32_t i = 0; i < x->rank; i++) {
        order[i] = i < x->rank - 2 ? i : 2 * x->rank - 3 - i;
    }
    return transpose(ctx, node, x, order, (size_t)x->rank);
}

static tl_status restate(tl_context *ctx, tl_graph_node *node) {
    tl_graph_value *x = tl_node_input(node, 0), *y = tl_node_input(node, 1);
    double exponent;
    if (tl_node_is(node, "Sum") && node->input_count == 2) {
        return tl_graph_rewrite(ctx, node, &(tl_node_spec){"Add", TL_OPERANDS(x, y)});
    }
    if (tl_node_is(node, "Pow") && tl_is_float(x->dtype) && tl_is_scalar_for(y, x, &exponent) &&
        exponent == 2) {
        return tl_graph_rewrite(ctx, node, &(tl_node_spec){"Mul", TL_OPERANDS(x, x)});
    }
    if (tl_node_is(node, "CastLike") && y->dtype != 0) {
        const int64_t to = tl_onnx_number_of(y->dtype);
        return tl_graph_rewrite(
            ctx, node, &(tl_node_spec){"Cast", TL_OPERANDS(x), TL_WITH(TL_INT_ATTR("to", to))});
    }
    TL_TRY(tl_node_is(node, "Reshape") ? recognise_swap(ctx, node) : TL_OK);
    return tl_node_is(node, "Transpose") ? join_transposes(ctx, node) : TL_OK;
}

tl_status tl_simplify(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    (void)sweep;
    TL_TRY(restate(ctx, node));
    tl_graph_value *same = passed_through(node);
    if (same != NULL && node->output_count != 0) {
        tl_graph_replace(node->outputs[0], same);
    }
    return TL_OK;
}
