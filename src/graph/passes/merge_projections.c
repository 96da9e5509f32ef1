/* Merging two or three plain linear layers on one input, such as the projections of queries, keys
 * and values, into one wider layer whose result is split into views. The input is then read once,
 * and the threads meet once. More than three would keep too many results alive. */
#include "graph/passes/match.h"
#include "runner/fused/linear.h"
#include "tensor/copy.h"
#include "tensor/view.h"

enum { MAX_PARTS = 3 };

/* The weight, as `[outputs, inputs]`. */
static tl_tensor rows_of(const tl_graph_node *node) {
    return tl_linear_rows(tl_node_constant(node, TL_LINEAR_WEIGHT),
                          tl_node_int(node, "output_axis", 0));
}

static bool is_projection(const tl_graph_node *node) {
    if (!tl_node_is_in(node, TL_DOMAIN_TENLANE, "Linear")) {
        return false;
    }
    const tl_graph_value *weight = tl_node_input(node, TL_LINEAR_WEIGHT);
    const tl_graph_value *bias = tl_node_input(node, TL_LINEAR_BIAS);
    return weight->constant != NULL && weight->rank == 2 && weight->use_count == 1 &&
           (bias == NULL ||
            (bias->constant != NULL && tl_count(bias->constant) == rows_of(node).shape[0])) &&
           tl_node_input(node, TL_LINEAR_RESIDUAL) == NULL &&
           tl_node_int(node, "activation", 0) == TL_ACTIVATION_NONE;
}

static bool can_merge(const tl_graph_node *node, const tl_graph_node *first) {
    return node != first && node->graph == first->graph && is_projection(node) &&
           rows_of(node).dtype == rows_of(first).dtype &&
           rows_of(node).shape[1] == rows_of(first).shape[1] &&
           tl_node_int(node, "is_matrix", 0) == tl_node_int(first, "is_matrix", 0);
}

/* Copies a part's weight and bias to their places, from output `start` on. */
static tl_status copy_part(tl_context *ctx, const tl_graph_node *part, int64_t start,
                           const tl_tensor *weight, const tl_tensor *bias) {
    const tl_tensor *given;
    TL_TRY(tl_graph_read(ctx, tl_node_input(part, TL_LINEAR_WEIGHT), &given));
    const tl_tensor rows = rows_of(part);
    tl_tensor place = tl_sliced(weight, 0, start, rows.shape[0], 1);
    tl_copy_elements(ctx, &rows, &place);
    place = tl_sliced(bias, 0, start, rows.shape[0], 1);
    tl_fill_elements(ctx, 0, &place);
    if (tl_node_input(part, TL_LINEAR_BIAS) != NULL) {
        TL_TRY(tl_graph_read(ctx, tl_node_input(part, TL_LINEAR_BIAS), &given));
        const tl_tensor flat = tl_over(given->data, given->dtype, rows.shape, 1);
        tl_copy_elements(ctx, &flat, &place);
    }
    return TL_OK;
}

/* A new constant, for the caller to fill before anything reads it. */
static tl_status blank(tl_context *ctx, tl_module *module, tl_tensor description,
                       tl_graph_value **out) {
    tl_tensor *tensor;
    TL_TRY(tl_tensor_allocate(ctx, &description, &tensor));
    return tl_adopt_constant(ctx, module, tensor, out);
}

static tl_status merge(tl_context *ctx, tl_module *module, tl_graph_node *const *parts,
                       size_t count) {
    tl_graph_node *first = parts[0], *split;
    const tl_tensor like = rows_of(first);
    const int64_t output_axis = tl_node_int(first, "output_axis", 0) != 0;
    int64_t shape[2] = {0}, total = 0;
    for (size_t i = 0; i < count; i++) {
        total += rows_of(parts[i]).shape[0];
    }
    shape[output_axis] = total;
    shape[1 - output_axis] = like.shape[1];
    tl_graph_value *weight, *bias, *sizes, *whole;
    TL_TRY(blank(ctx, module, tl_over(NULL, like.dtype, shape, 2), &weight));
    TL_TRY(blank(ctx, module, tl_over(NULL, like.dtype, &total, 1), &bias));
    TL_TRY(blank(ctx, module, tl_over(NULL, TL_I64, &(int64_t){(int64_t)count}, 1), &sizes));
    const tl_tensor rows = tl_linear_rows(weight->constant, output_axis);
    int64_t start = 0;
    for (size_t i = 0; i < count; i++) {
        TL_TRY(copy_part(ctx, parts[i], start, &rows, bias->constant));
        ((int64_t *)sizes->constant->data)[i] = rows_of(parts[i]).shape[0];
        start += rows_of(parts[i]).shape[0];
    }
    const tl_node_spec layer = {"Linear",
                                "tenlane",
                                first->name,
                                TL_OPERANDS(tl_node_input(first, TL_LINEAR_X), weight, bias),
                                .attributes = first->attributes,
                                .attribute_count = first->attribute_count};
    TL_TRY(tl_insert_value(ctx, first, &layer, &whole));
    const tl_node_spec cut = {"Split", TL_OPERANDS(whole, sizes), .output_count = count,
                              TL_WITH(TL_INT_ATTR("axis", -1))};
    TL_TRY(tl_graph_insert(ctx, first, &cut, &split));
    for (size_t i = count; i-- > 0;) {
        tl_graph_replace(parts[i]->outputs[0], split->outputs[i]);
    }
    return TL_OK;
}

tl_status tl_merge_projections(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    tl_graph_value *x = tl_node_input(node, TL_LINEAR_X);
    if (!is_projection(node) || x->note != NULL) {
        return TL_OK;
    }
    /* An input's readers are searched once, from the first projection among them. */
    x->note = node;
    tl_graph_node *parts[MAX_PARTS] = {node};
    size_t count = 1;
    for (const tl_graph_use *use = x->uses; use != NULL; use = use->next) {
        if (use == use->node->inputs && can_merge(use->node, node)) {
            if (count == MAX_PARTS) {
                return TL_OK;
            }
            parts[count++] = use->node;
        }
    }
    return count > 1 ? merge(ctx, sweep->module, parts, count) : TL_OK;
}
