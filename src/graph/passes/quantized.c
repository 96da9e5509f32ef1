/* Recognising conversions to and from bytes, and making quantised products. */
#include "graph/passes/quantized.h"

#include <math.h>

/* Within these, every byte survives being dequantised and quantised again. */
#define LEAST_SCALE 1e-30
#define GREATEST_SCALE 1e30

/* `dtype` is that of the bytes if the node has no zero point. */
static bool read_conversion(const tl_graph_node *node, tl_dtype dtype, tl_conversion_node *found) {
    tl_graph_value *scale = tl_node_input(node, 1), *zero_point = tl_node_input(node, 2);
    double size, zero = 0;
    if (!tl_is_number(scale, &size) || scale->dtype != TL_F32 || scale->rank > 1 ||
        (zero_point != NULL && (!tl_is_number(zero_point, &zero) || zero_point->rank > 1))) {
        return false;
    }
    dtype = zero_point != NULL ? zero_point->dtype : dtype;
    if ((TL_ONLY(dtype) & TL_BYTES) == 0 || !(size >= LEAST_SCALE && size <= GREATEST_SCALE)) {
        return false;
    }
    *found = (tl_conversion_node){
        tl_node_input(node, 0), scale, zero_point, {dtype, (int32_t)zero, (float)size}};
    return true;
}

static bool is_absent_or(const tl_graph_node *node, const char *name, tl_dtype dtype) {
    const int64_t number = tl_node_int(node, name, 0);
    return number == 0 || tl_dtype_of_onnx(number) == dtype;
}

bool tl_is_quantize(const tl_graph_node *node, tl_conversion_node *found) {
    return tl_node_is_either(node, "QuantizeLinear") && read_conversion(node, TL_U8, found) &&
           is_absent_or(node, "precision", TL_F32) &&
           is_absent_or(node, "output_dtype", found->affine.dtype);
}

bool tl_is_dequantized(const tl_graph_value *value, tl_conversion_node *found) {
    const tl_graph_node *node = value != NULL ? value->producer : NULL;
    if (!tl_node_is_either(node, "DequantizeLinear")) {
        return false;
    }
    const tl_graph_value *x = tl_node_input(node, 0);
    tl_conversion_node before;
    const tl_dtype dtype = tl_is_quantize(x->producer, &before) ? before.affine.dtype : x->dtype;
    return read_conversion(node, dtype, found) && is_absent_or(node, "output_dtype", TL_F32);
}

bool tl_is_clip(const tl_graph_node *node, float bounds[2]) {
    double low = 0, high = INFINITY;
    if (!tl_node_is(node, "Relu") && !tl_clip_bounds(node, &low, &high)) {
        return false;
    }
    bounds[0] = (float)low;
    bounds[1] = (float)high;
    return true;
}

tl_q_node tl_q_node_like(tl_q_kind kind, const tl_graph_node *node) {
    static const char *const names[] = {"alpha",     "transA", "transB",  "auto_pad",
                                        "dilations", "group",  "strides", "pads"};
    tl_q_node product = {.kind = kind, .name = node->name};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        const tl_attribute *attribute = tl_node_attr(node, names[i]);
        if (attribute != NULL) {
            product.attributes[product.attribute_count++] = *attribute;
        }
    }
    return product;
}

tl_q_node tl_q_node_of(const tl_graph_node *node) {
    tl_q_node product = tl_q_node_like(tl_q_kind_of(node->op), node);
    for (tl_q_operand operand = 0; operand < TL_Q_OPERANDS; operand++) {
        product.operands[operand] = tl_node_input(node, tl_q_place(node->op, operand));
    }
    return product;
}

tl_status tl_rewrite_as_q(tl_context *ctx, tl_graph_node *node, const tl_q_node *product,
                          bool is_packed) {
    const char *const types[2][2] = {{"QuantizedMatMul", "QuantizedConv"},
                                     {"Int8MatMul", "Int8Conv"}};
    return tl_graph_rewrite(ctx, node,
                            &(tl_node_spec){types[is_packed][product->kind == TL_Q_CONV], "tenlane",
                                            product->name, .inputs = product->operands,
                                            .input_count = TL_Q_OPERANDS,
                                            .attributes = product->attributes,
                                            .attribute_count = product->attribute_count});
}
