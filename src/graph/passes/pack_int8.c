/* Packing the constant weights of a quantised product. One with an f32 result also takes over its
 * bias, residual and activation, or a clip and a QuantizeLinear, which leave the result in bytes.
 */
#include "graph/passes/epilogue.h"
#include "graph/passes/quantized.h"

#include <math.h>

static const tl_q_operand packed_operands[] = {TL_Q_W, TL_Q_W_SCALE, TL_Q_W_ZERO_POINT, TL_Q_BIAS};

enum { PACKED_COUNT = sizeof packed_operands / sizeof *packed_operands };

/* The note on a weight that has been packed. Another node uses that if it would pack the same, and
 * otherwise packs on each run, so a weight is never held more than twice. */
typedef struct packing {
    const tl_graph_value *operands[PACKED_COUNT];
    int64_t kind, transposes, groups, dilation;
    tl_graph_value *packed;
} packing;

static packing packing_of(const tl_graph_node *node, const tl_q_node *product) {
    const tl_ints dilations = tl_node_ints(node, "dilations");
    packing key = {.kind = product->kind,
                   .transposes = tl_node_int(node, "transB", 0),
                   .groups = tl_node_int(node, "group", 1),
                   .dilation = dilations.count != 0 ? dilations.items[dilations.count - 1] : 1};
    for (size_t i = 0; i < PACKED_COUNT; i++) {
        key.operands[i] = product->operands[packed_operands[i]];
    }
    return key;
}

static void add_attribute(tl_q_node *product, tl_attribute attribute) {
    product->attributes[product->attribute_count++] = attribute;
}

/* Sets `*last` to the last node that the product takes over. */
static tl_status take_ending(tl_context *ctx, tl_sweep *sweep, tl_q_node *product,
                             tl_graph_node **last) {
    tl_graph_value **operands = product->operands;
    const tl_tensor *w = operands[TL_Q_W]->constant;
    const bool is_conv = product->kind == TL_Q_CONV;
    const tl_graph_value *result = (*last)->outputs[0];
    const tl_graph_value *addend = tl_other_operand(tl_read_once_by(result, "Add"), result);
    if (addend != NULL && tl_node_is_either(addend->producer, "DequantizeLinear")) {
        TL_TRY(tl_fold_weights(ctx, addend->producer, sweep));
    }
    tl_layer_tail tail = {.channels = w->shape[is_conv || tl_node_int(*last, "transB", 0) ? 0 : 1],
                          .inner_axes = w->rank - 2,
                          .rank = is_conv ? (int32_t)w->rank : operands[TL_Q_X]->rank,
                          .dtype = TL_F32,
                          .is_shared = true,
                          .last = *last,
                          .bias = operands[TL_Q_BIAS]};
    TL_TRY(tl_take_tail(ctx, &tail));
    operands[TL_Q_BIAS] = tail.bias;
    operands[TL_Q_RESIDUAL] = tail.residual;

    float bounds[2] = {-INFINITY, INFINITY};
    tl_graph_node *next = tl_sole_reader(tail.last->outputs[0]);
    if (tail.activation == TL_ACTIVATION_RELU || tail.activation == TL_ACTIVATION_RELU6) {
        bounds[0] = 0;
        bounds[1] = tail.activation == TL_ACTIVATION_RELU6 ? 6 : INFINITY;
        tail.activation = TL_ACTIVATION_NONE;
    } else if (tail.activation == TL_ACTIVATION_NONE && tl_is_clip(next, bounds)) {
        tail.last = next;
        next = tl_sole_reader(tail.last->outputs[0]);
    }
    tl_conversion_node y;
    if (tail.activation == TL_ACTIVATION_NONE && tail.residual == NULL &&
        tl_is_quantize(next, &y)) {
        operands[TL_Q_Y_SCALE] = y.scale;
        operands[TL_Q_Y_ZERO_POINT] = y.zero_point;
        tail.last = next;
    }
    add_attribute(product, (tl_attribute)TL_FLOAT_ATTR("low", bounds[0]));
    add_attribute(product, (tl_attribute)TL_FLOAT_ATTR("high", bounds[1]));
    add_attribute(product, (tl_attribute)TL_INT_ATTR("activation", tail.activation));
    add_attribute(product, (tl_attribute)TL_FLOAT_ATTR("slope", tail.slope));
    *last = tail.last;
    return TL_OK;
}

/* `*packed` stays NULL if the weights are wrong, which a run then reports with the node's name. */
static tl_status pack(tl_context *ctx, tl_module *module, const tl_q_node *product,
                      tl_graph_value **packed) {
    const tl_tensor *tensors[TL_Q_OPERANDS] = {NULL};
    for (size_t i = 0; i < PACKED_COUNT; i++) {
        tl_graph_value *value = product->operands[packed_operands[i]];
        TL_TRY(value != NULL ? tl_graph_read(ctx, value, &tensors[packed_operands[i]]) : TL_OK);
    }
    tl_int8_layer *layer = NULL;
    tl_status status = TL_CALL(ctx, "pack",
                               tl_q_pack(ctx, product->kind, tensors, product->attributes,
                                         product->attribute_count, &layer));
    if (status != TL_OK) {
        return status == TL_ERR_MEMORY ? status : TL_OK;
    }
    status = tl_graph_constant(ctx, module, layer->base.packed, packed);
    tl_layer_destroy(&layer->base);
    return status;
}

static bool has_constant_weights(const tl_q_node *product) {
    for (size_t i = 0; i < PACKED_COUNT; i++) {
        const tl_graph_value *value = product->operands[packed_operands[i]];
        if (value != NULL ? value->constant == NULL : packed_operands[i] == TL_Q_W) {
            return false;
        }
    }
    const size_t rank = product->operands[TL_Q_W]->constant->rank;
    return product->kind == TL_Q_CONV ? rank > 2 : rank == 2;
}

tl_status tl_pack_int8(tl_context *ctx, tl_graph_node *node, tl_sweep *sweep) {
    if (tl_q_kind_of(node->op) == TL_Q_OTHER || tl_node_attr(node, "low") != NULL) {
        return TL_OK;
    }
    tl_q_node product = tl_q_node_of(node);
    if (!has_constant_weights(&product)) {
        return TL_OK;
    }
    tl_graph_value *weight = product.operands[TL_Q_W], *scale = product.operands[TL_Q_W_SCALE];
    int64_t window[TL_MAX_RANK];
    if (product.kind == TL_Q_CONV) {
        const size_t rank = weight->constant->rank - 2;
        memcpy(window, weight->constant->shape + 2, rank * sizeof *window);
        add_attribute(&product, (tl_attribute)TL_INTS_ATTR("kernel_shape", window, rank));
    }
    tl_graph_node *last = node;
    if (scale != NULL && scale->dtype == TL_F32 && product.operands[TL_Q_Y_SCALE] == NULL) {
        TL_TRY(take_ending(ctx, sweep, &product, &last));
    }
    const packing key = packing_of(node, &product);
    packing *note = weight->note;
    if (note == NULL) {
        note = tl_arena_allocate(ctx, &sweep->module->arena, 1, sizeof *note);
        TL_TRY(tl_allocated(note));
        *note = key;
        weight->note = note;
        TL_TRY(pack(ctx, sweep->module, &product, &note->packed));
    }
    const bool is_packed =
        note->packed != NULL && memcmp(note, &key, offsetof(packing, packed)) == 0;
    for (size_t i = 0; is_packed && i < PACKED_COUNT; i++) {
        product.operands[packed_operands[i]] = packed_operands[i] == TL_Q_W ? note->packed : NULL;
    }
    return tl_rewrite_as_q(ctx, last, &product, is_packed);
}
