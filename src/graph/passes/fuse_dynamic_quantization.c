/* Dynamic quantisation multiplies integers, casts the sums to f32 and multiplies those by the two
 * scales. This makes that one product, with the same bits:
 *
 *     Cast(MatMulInteger(x, w, ...)) * (x_scale * w_scale)
 *
 * It also takes the product out of DynamicQuantizeMatMul and QAttention, so that its weights can be
 * packed. */
#include "graph/passes/quantized.h"

/* Whether `scale` is one f32 number in every run. */
static bool is_input_scale(const tl_graph_value *scale) {
    return (tl_node_is(scale->producer, "DynamicQuantizeLinear") && scale->output == 1) ||
           (scale->dtype == TL_F32 && scale->rank == 0);
}

/* Whether `scale` is constant, and broadcasts as one number or along the result's columns. */
static bool is_weight_scale(const tl_graph_value *scale, const tl_q_node *product) {
    const tl_tensor *given = scale->constant, *w = product->operands[TL_Q_W]->constant;
    return given != NULL && given->dtype == TL_F32 && given->rank <= 1 &&
           (tl_count(given) == 1 ||
            (product->kind == TL_Q_MATMUL && tl_count(given) == w->shape[1]));
}

static bool match(const tl_graph_value *sums, const tl_graph_value *scales, tl_q_node *product) {
    const tl_graph_node *cast = tl_made_once_by(sums, "Cast");
    const tl_graph_node *integer =
        tl_made_once_by(tl_operand_of(cast, 0), "MatMulInteger ConvInteger");
    const tl_graph_node *both = tl_made_by(scales, "Mul");
    if (integer == NULL || both == NULL || tl_dtype_of_onnx(tl_node_int(cast, "to", 0)) != TL_F32) {
        return false;
    }
    *product = tl_q_node_of(integer);
    const tl_tensor *w = product->operands[TL_Q_W]->constant;
    const size_t first = tl_node_constant(both, 0) == NULL ? 0 : 1;
    product->operands[TL_Q_X_SCALE] = tl_node_input(both, first);
    product->operands[TL_Q_W_SCALE] = tl_node_input(both, 1 - first);
    return w != NULL && (w->rank == 2 || product->kind == TL_Q_CONV) &&
           is_input_scale(product->operands[TL_Q_X_SCALE]) &&
           is_weight_scale(product->operands[TL_Q_W_SCALE], product);
}

static tl_status split_matmul(tl_context *ctx, tl_graph_node *node) {
    tl_q_node product = tl_q_node_of(node);
    tl_graph_node *quantize;
    TL_TRY(
        tl_graph_insert(ctx, node,
                        &(tl_node_spec){"DynamicQuantizeLinear", NULL, node->name,
                                        TL_OPERANDS(product.operands[TL_Q_X]), .output_count = 3},
                        &quantize));
    quantize->outputs[0]->rank = product.operands[TL_Q_X]->rank;
    for (size_t i = TL_Q_X; i <= TL_Q_X_ZERO_POINT; i++) {
        product.operands[i] = quantize->outputs[i];
    }
    return tl_rewrite_as_q(ctx, node, &product, false);
}

static tl_status split_attention(tl_context *ctx, tl_graph_node *node) {
    const tl_q_node product = tl_q_node_of(node);
    tl_graph_value *qkv;
    TL_TRY(
        tl_insert_value(ctx, node,
                        &(tl_node_spec){"QuantizedMatMul", "tenlane", node->name,
                                        .inputs = product.operands, .input_count = TL_Q_OPERANDS},
                        &qkv));
    return tl_graph_rewrite(
        ctx, node,
        &(tl_node_spec){"ProjectedAttention", "tenlane",
                        TL_OPERANDS(qkv, tl_node_input(node, TL_Q_ATTENTION_MASK),
                                    tl_node_input(node, TL_Q_ATTENTION_PAST)),
                        .attributes = node->attributes, .attribute_count = node->attribute_count});
}

tl_status tl_fuse_dynamic_quantization(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    (void)sweep;
    if (tl_node_is_in(node, TL_DOMAIN_MICROSOFT, "DynamicQuantizeMatMul")) {
        return split_matmul(ctx, node);
    }
    if (tl_node_is_in(node, TL_DOMAIN_MICROSOFT, "QAttention")) {
        return split_attention(ctx, node);
    }
    const tl_graph_value *a = tl_node_input(node, 0), *b = tl_node_input(node, 1);
    tl_q_node product;
    return tl_node_is(node, "Mul") && (match(a, b, &product) || match(b, a, &product))
               ? tl_rewrite_as_q(ctx, node, &product, false)
               : TL_OK;
}
