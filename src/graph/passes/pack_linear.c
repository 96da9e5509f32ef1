/* Packing the weight of each tenlane.Linear, once for all the layers that use it. A Gather of its
 * rows, as in a model whose embedding is tied to its output layer, then reads the packed one too.
 */
#include "graph/passes/match.h"
#include "runner/fused/linear.h"
#include "tenlane/linear.h"

static tl_status pack(tl_context *ctx, tl_module *module, tl_graph_value *weight,
                      int64_t output_axis, tl_graph_value **packed) {
    const tl_tensor *matrix;
    tl_linear *layer;
    tl_tensor *bytes;
    TL_TRY(tl_graph_read(ctx, weight, &matrix));
    const tl_tensor rows = tl_linear_rows(matrix, output_axis);
    TL_TRY(tl_linear_create(ctx, &rows, NULL, NULL, &layer));
    const tl_status status = tl_linear_packed(ctx, layer, &bytes);
    tl_linear_destroy(layer);
    TL_TRY(status);
    return tl_adopt_constant(ctx, module, bytes, packed);
}

static bool is_layer_on(const tl_graph_use *use, int64_t output_axis) {
    return tl_node_is_in(use->node, TL_DOMAIN_TENLANE, "Linear") &&
           use == &use->node->inputs[TL_LINEAR_WEIGHT] &&
           (tl_node_int(use->node, "output_axis", 0) != 0) == output_axis;
}

static bool is_lookup_in(const tl_graph_use *use) {
    return tl_node_is(use->node, "Gather") && use == use->node->inputs &&
           tl_node_int(use->node, "axis", 0) == 0 && tl_node_input(use->node, 1) != use->value;
}

tl_status tl_pack_linear(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    tl_graph_value *weight = tl_node_input(node, TL_LINEAR_WEIGHT), *packed;
    if (!tl_node_is_in(node, TL_DOMAIN_TENLANE, "Linear") || weight->constant == NULL ||
        weight->rank != 2) {
        return TL_OK;
    }
    const int64_t output_axis = tl_node_int(node, "output_axis", 0) != 0;
    const int64_t dtype = tl_onnx_number_of(weight->dtype);
    TL_TRY(pack(ctx, sweep->module, weight, output_axis, &packed));
    for (tl_graph_use *use = weight->uses, *next; use != NULL; use = next) {
        next = use->next;
        if (is_layer_on(use, output_axis)) {
            tl_graph_set_input(use->node, TL_LINEAR_WEIGHT, packed);
        } else if (output_axis == 0 && is_lookup_in(use)) {
            const tl_node_spec lookup = {"Embedding", "tenlane",
                                         TL_OPERANDS(tl_node_input(use->node, 1), packed),
                                         TL_WITH(TL_INT_ATTR("to", dtype))};
            TL_TRY(tl_graph_rewrite(ctx, use->node, &lookup));
        }
    }
    return TL_OK;
}
