/* A QDQ model has float operators between DequantizeLinear and QuantizeLinear. This makes them read
 * the bytes: Conv, MatMul and Gemm become quantised products, whose QuantizeLinear pack_int8.c
 * takes over. Sums, products, clips and data movement go from bytes to bytes, and keep their bits.
 */
#include "graph/passes/quantized.h"

#include <math.h>

#define MOVEMENT \
    "Reshape Flatten Squeeze Unsqueeze Transpose Slice Gather Expand Tile DepthToSpace MaxPool"

/* Whether `node` dequantises a constant of these dtypes to f32, as a whole or along `axis`. */
static bool is_dequantized_constant(const tl_graph_node *node, tl_dtypes dtypes, size_t axis) {
    if (!tl_node_is_either(node, "DequantizeLinear") || !tl_graph_can_evaluate(node) ||
        tl_node_int(node, "block_size", 0) != 0 || tl_node_int(node, "output_dtype", 1) > 1) {
        return false;
    }
    const tl_tensor *x = tl_node_constant(node, 0);
    const int64_t along = tl_node_int(node, "axis", 1);
    bool fits = (TL_ONLY(x->dtype) & dtypes) != 0 && axis < x->rank &&
                tl_node_constant(node, 1)->dtype == TL_F32;
    for (size_t i = 1; fits && i < node->input_count; i++) {
        const tl_tensor *parameter = tl_node_constant(node, i);
        fits = parameter == NULL || (parameter->rank <= 1 && tl_count(parameter) == 1) ||
               (tl_has_shape(parameter, &x->shape[axis], 1) &&
                (along == (int64_t)axis || along == (int64_t)axis - (int64_t)x->rank));
    }
    return fits;
}

static float scale_at(const tl_tensor *scales, int64_t index) {
    return ((const float *)(const void *)scales->data)[tl_count(scales) == 1 ? 0 : index];
}

/* Whether the DequantizeLinear `bias` has integers in the units of the product's sums, of at most
 * `room`. */
static tl_status is_in_units(tl_context *ctx, const tl_graph_node *bias, float x_scale,
                             tl_graph_value *w_scale, int64_t room, bool *fits) {
    const tl_tensor *values, *own, *weight, *zero_points = NULL;
    TL_TRY(tl_graph_read(ctx, tl_node_input(bias, 0), &values));
    TL_TRY(tl_graph_read(ctx, tl_node_input(bias, 1), &own));
    TL_TRY(tl_graph_read(ctx, w_scale, &weight));
    if (tl_node_input(bias, 2) != NULL) {
        TL_TRY(tl_graph_read(ctx, tl_node_input(bias, 2), &zero_points));
    }
    *fits = true;
    for (int64_t i = 0; *fits && i < tl_count(values); i++) {
        const int64_t value = ((const int32_t *)(const void *)values->data)[i];
        *fits =
            value >= -room && value <= room && scale_at(own, i) == x_scale * scale_at(weight, i);
    }
    for (size_t i = 0; *fits && zero_points != NULL && i < tl_bytes(zero_points); i++) {
        *fits = zero_points->data[i] == 0;
    }
    return TL_OK;
}

/* What a sum of these weights surely leaves of the range of i32. A float operator's sums cannot
 * overflow, so it must not be negative. */
static int64_t room_in_sums(const tl_tensor *weights, int64_t outputs) {
    const int64_t terms = tl_min_int(tl_count(weights) / outputs, INT32_MAX);
    return INT32_MAX - terms * UINT8_MAX * UINT8_MAX;
}

/* Sets the product's bias, if the node's can be one. Failing its integers, it is folded to f32. */
static tl_status take_bias(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep, int64_t outputs,
                           float x_scale, tl_q_node *product) {
    tl_graph_node *source = tl_node_input(node, 2)->producer;
    bool is_integer = false;
    if (is_dequantized_constant(source, TL_ONLY(TL_I32), 0) &&
        tl_has_shape(tl_node_constant(source, 0), &outputs, 1) &&
        tl_node_float(node, "alpha", 1) == 1) {
        const int64_t room = room_in_sums(product->operands[TL_Q_W]->constant, outputs);
        TL_TRY(
            is_in_units(ctx, source, x_scale, product->operands[TL_Q_W_SCALE], room, &is_integer));
    }
    if (is_integer) {
        product->operands[TL_Q_BIAS] = tl_node_input(source, 0);
        return TL_OK;
    }
    TL_TRY(source != NULL ? tl_fold_weights(ctx, source, sweep) : TL_OK);
    const tl_tensor *bias = tl_node_constant(node, 2);
    if (bias != NULL && bias->dtype == TL_F32 && tl_has_shape(bias, &outputs, 1)) {
        product->operands[TL_Q_BIAS] = tl_node_input(node, 2);
    }
    return TL_OK;
}

static bool is_matrix_transpose(const tl_graph_node *node) {
    const tl_ints order = node != NULL ? tl_node_ints(node, "perm") : (tl_ints){0};
    return tl_node_is(node, "Transpose") &&
           (order.items == NULL ||
            (order.count == 2 && order.items[0] == 1 && order.items[1] == 0));
}

static tl_status fuse_product(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    const bool is_conv = tl_node_is(node, "Conv");
    const tl_graph_node *w = tl_node_input(node, 1)->producer;
    const bool is_transposed = tl_node_is(node, "MatMul") && is_matrix_transpose(w);
    w = is_transposed ? tl_node_input(w, 0)->producer : w;
    const size_t axis = is_conv || is_transposed || tl_node_int(node, "transB", 0) != 0 ? 0 : 1;
    tl_conversion_node x;
    if (!tl_is_dequantized(tl_node_input(node, 0), &x) ||
        !is_dequantized_constant(w, TL_BYTES, axis) || tl_node_float(node, "beta", 1) != 1) {
        return TL_OK;
    }
    const tl_tensor *values = tl_node_constant(w, 0);
    if ((is_conv ? values->rank < 3 || values->rank > 5 : values->rank != 2) ||
        tl_count(values) == 0 || room_in_sums(values, values->shape[axis]) < 0) {
        return TL_OK;
    }
    tl_q_node product = tl_q_node_like(is_conv ? TL_Q_CONV : TL_Q_MATMUL, node);
    tl_graph_value *const operands[] = {
        x.x, x.scale, x.zero_point, tl_node_input(w, 0), tl_node_input(w, 1), tl_node_input(w, 2)};
    memcpy(product.operands, operands, sizeof operands);
    if (is_transposed) {
        product.attributes[product.attribute_count++] = (tl_attribute)TL_INT_ATTR("transB", 1);
    }
    if (tl_node_input(node, 2) != NULL) {
        TL_TRY(take_bias(ctx, node, sweep, values->shape[axis], x.affine.scale, &product));
        if (product.operands[TL_Q_BIAS] == NULL) {
            return TL_OK;
        }
    }
    return tl_rewrite_as_q(ctx, node, &product, false);
}

static bool is_same(tl_affine a, tl_affine b) {
    return a.dtype == b.dtype && a.zero_point == b.zero_point && a.scale == b.scale;
}

/* Quantising commutes with moving elements and with a maximum. Only Concat has its inputs
 * converted: the others could then convert far more than they keep. */
static tl_status fuse_movement(tl_context *ctx, tl_graph_node *node, const tl_graph_node *move,
                               const tl_conversion_node *y) {
    const bool is_concat = tl_node_is(move, "Concat");
    const size_t moved = is_concat ? move->input_count : 1;
    tl_conversion_node x;
    for (size_t i = 0; i < moved; i++) {
        if (!tl_is_dequantized(tl_node_input(move, i), &x) ||
            !(is_concat || is_same(x.affine, y->affine))) {
            return TL_OK;
        }
    }
    tl_graph_value **inputs = (tl_graph_value **)tl_arena_allocate(
        ctx, &node->graph->module->arena, move->input_count, sizeof(tl_graph_value *));
    TL_TRY(tl_allocated((const void *)inputs));
    for (size_t i = 0; i < move->input_count; i++) {
        inputs[i] = tl_node_input(move, i);
        if (i >= moved || !tl_is_dequantized(inputs[i], &x)) {
            continue;
        }
        inputs[i] = x.x;
        if (!is_same(x.affine, y->affine)) {
            TL_TRY(tl_insert_value(
                ctx, node,
                &(tl_node_spec){"Int8Clip", "tenlane", move->name,
                                TL_OPERANDS(x.x, x.scale, x.zero_point, y->scale, y->zero_point)},
                &inputs[i]));
        }
    }
    return tl_graph_rewrite(ctx, node,
                            &(tl_node_spec){move->op->name, NULL, move->name, .opset = move->opset,
                                            .inputs = inputs, .input_count = move->input_count,
                                            .attributes = move->attributes,
                                            .attribute_count = move->attribute_count});
}

/* `node` is the QuantizeLinear `y`. */
static tl_status fuse_bytes(tl_context *ctx, tl_graph_node *node, const tl_conversion_node *y) {
    const tl_graph_node *move = tl_made_once_by(y->x, MOVEMENT " Concat");
    if (move != NULL) {
        return move->output_count == 1 ? fuse_movement(ctx, node, move, y) : TL_OK;
    }
    float bounds[2] = {-INFINITY, INFINITY};
    const tl_graph_node *clip = tl_made_once_by(y->x, "Relu Clip");
    const bool clips = tl_is_clip(clip, bounds);
    const tl_graph_value *x = clips ? tl_node_input(clip, 0) : y->x;
    const tl_graph_node *binary = tl_made_once_by(x, "Add Mul");
    tl_conversion_node a, b;
    if (!tl_is_dequantized(binary != NULL ? tl_node_input(binary, 0) : x, &a) ||
        (binary != NULL && !tl_is_dequantized(tl_node_input(binary, 1), &b))) {
        return TL_OK;
    }
    const tl_attribute attributes[] = {TL_FLOAT_ATTR("low", bounds[0]),
                                       TL_FLOAT_ATTR("high", bounds[1])};
    if (binary != NULL) {
        return tl_graph_rewrite(
            ctx, node,
            &(tl_node_spec){tl_node_is(binary, "Add") ? "Int8Add" : "Int8Mul", "tenlane",
                            binary->name,
                            TL_OPERANDS(a.x, a.scale, a.zero_point, b.x, b.scale, b.zero_point,
                                        y->scale, y->zero_point),
                            .attributes = attributes, .attribute_count = 2});
    }
    if (!clips && is_same(a.affine, y->affine)) {
        tl_graph_replace(node->outputs[0], a.x);
        return TL_OK;
    }
    return tl_graph_rewrite(
        ctx, node,
        &(tl_node_spec){"Int8Clip", "tenlane",
                        TL_OPERANDS(a.x, a.scale, a.zero_point, y->scale, y->zero_point),
                        .attributes = attributes, .attribute_count = 2});
}

tl_status tl_fuse_qdq(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    tl_conversion_node y;
    if (tl_is_quantize(node, &y)) {
        node->outputs[0]->dtype = y.affine.dtype;
        return fuse_bytes(ctx, node, &y);
    }
    return tl_node_is_any(node, "Conv MatMul Gemm") ? fuse_product(ctx, node, sweep) : TL_OK;
}
