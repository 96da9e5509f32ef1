/* A QDQ model has float operators between DequantizeLinear and QuantizeLinear. This makes them read
 * the bytes: Conv, MatMul and Gemm become quantised products, whose QuantizeLinear pack_int8.c
 * takes over. Sums, products, clips and data movement go from bytes to bytes, and keep their bits.
 */
#include "graph/passes/quantized.h"

#include <math.h>
#include <stdlib.h>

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

/* A bound on the sums of any weights of this shape, whose outputs are along `axis`. */
static int64_t greatest_sum(const tl_tensor *weights, size_t axis) {
    return tl_min_int(tl_count(weights) / weights->shape[axis], INT32_MAX) * UINT8_MAX * UINT8_MAX;
}

static int64_t byte_at(const tl_tensor *x, int64_t index) {
    return x->dtype == TL_I8 ? ((const int8_t *)x->data)[index] : ((const uint8_t *)x->data)[index];
}

/* Whether no sum of this output overflows with `bias`. A quantiser gives a dead channel a bias near
 * the limit and weights near zero, so those are read where the plain bound fails. */
static bool has_room(const tl_tensor *const *operands, size_t axis, int64_t output, int64_t bias) {
    const tl_tensor *w = operands[TL_Q_W], *zeros = operands[TL_Q_W_ZERO_POINT];
    int64_t room = INT32_MAX - llabs(bias);
    if (room >= greatest_sum(w, axis)) {
        return true;
    }
    const int64_t terms = tl_count(w) / w->shape[axis];
    const int64_t zero = zeros != NULL ? byte_at(zeros, tl_count(zeros) == 1 ? 0 : output) : 0;
    for (int64_t i = 0; i < terms && room >= 0; i++) {
        const int64_t at = axis == 0 ? output * terms + i : i * w->shape[1] + output;
        room -= UINT8_MAX * llabs(byte_at(w, at) - zero);
    }
    return room >= 0;
}

/* Whether the integers that `bias` dequantises can be added to the product's sums. */
static tl_status is_in_units(tl_context *ctx, const tl_graph_node *bias, const tl_q_node *product,
                             size_t axis, bool *fits) {
    const tl_tensor *own[3] = {NULL}, *operands[TL_Q_OPERANDS] = {NULL};
    for (size_t i = 0; i < 3; i++) {
        tl_graph_value *part = tl_node_input(bias, i), *weight = product->operands[TL_Q_W + i];
        TL_TRY(part != NULL ? tl_graph_read(ctx, part, &own[i]) : TL_OK);
        TL_TRY(weight != NULL ? tl_graph_read(ctx, weight, &operands[TL_Q_W + i]) : TL_OK);
    }
    const tl_tensor *values = own[0], *scales = own[1], *zero_points = own[2];
    const tl_tensor *zeros = operands[TL_Q_W_ZERO_POINT];
    const float x_scale = scale_at(product->operands[TL_Q_X_SCALE]->constant, 0);
    *fits = values != NULL && scales != NULL && operands[TL_Q_W] != NULL &&
            operands[TL_Q_W_SCALE] != NULL &&
            (zeros == NULL || zeros->dtype == operands[TL_Q_W]->dtype);
    for (int64_t i = 0; *fits && i < tl_count(values); i++) {
        *fits = scale_at(scales, i) == x_scale * scale_at(operands[TL_Q_W_SCALE], i) &&
                has_room(operands, axis, i, ((const int32_t *)(const void *)values->data)[i]);
    }
    for (size_t i = 0; *fits && zero_points != NULL && i < tl_bytes(zero_points); i++) {
        *fits = zero_points->data[i] == 0;
    }
    return TL_OK;
}

/* Sets the product's bias, if the node's can be one. Failing its integers, it is folded to f32. */
static tl_status take_bias(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep, size_t axis,
                           tl_q_node *product) {
    const int64_t outputs = product->operands[TL_Q_W]->constant->shape[axis];
    tl_graph_node *source = tl_node_input(node, 2)->producer;
    bool is_integer = false;
    if (is_dequantized_constant(source, TL_ONLY(TL_I32), 0) &&
        tl_has_shape(tl_node_constant(source, 0), &outputs, 1) &&
        tl_node_float(node, "alpha", 1) == 1) {
        TL_TRY(is_in_units(ctx, source, product, axis, &is_integer));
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
    /* The sums of a float operator cannot overflow, so these must not. */
    if ((is_conv ? values->rank < 3 || values->rank > 5 : values->rank != 2) ||
        tl_count(values) == 0 || greatest_sum(values, axis) > INT32_MAX) {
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
        TL_TRY(take_bias(ctx, node, sweep, axis, &product));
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
