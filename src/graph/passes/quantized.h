/* What the passes for quantised models share. */
#ifndef TL_GRAPH_PASSES_QUANTIZED_H
#define TL_GRAPH_PASSES_QUANTIZED_H

#include "graph/passes/match.h"
#include "runner/quantized/products.h"

/* Whether `node`, which may be NULL, is this operator in the standard domain or in Microsoft's. */
static inline bool tl_node_is_either(const tl_graph_node *node, const char *type) {
    return tl_node_is(node, type) || tl_node_is_in(node, TL_DOMAIN_MICROSOFT, type);
}

/* A QuantizeLinear or DequantizeLinear between f32 and bytes, with one constant scale, which is
 * positive, and one constant zero point. */
typedef struct tl_conversion_node {
    tl_graph_value *x, *scale, *zero_point; /* its inputs; the last may be NULL */
    tl_affine affine;
} tl_conversion_node;

bool tl_is_quantize(const tl_graph_node *node, tl_conversion_node *found);

/* Whether such a DequantizeLinear makes `value`. */
bool tl_is_dequantized(const tl_graph_value *value, tl_conversion_node *found);

/* Whether `node` is Relu, or Clip with constant bounds. Only then are they set. */
bool tl_is_clip(const tl_graph_node *node, float bounds[2]);

/* A node of runner/quantized/products.h, as it is put together. */
typedef struct tl_q_node {
    tl_q_kind kind;
    const char *name;
    tl_graph_value *operands[TL_Q_OPERANDS];
    tl_attribute attributes[12];
    size_t attribute_count;
} tl_q_node;

/* One with no operands, and with the name of `node` and those of its attributes that describe the
 * product. */
tl_q_node tl_q_node_like(tl_q_kind kind, const tl_graph_node *node);

/* The same with the operands, for a node that is such an operator. */
tl_q_node tl_q_node_of(const tl_graph_node *node);

/* Turns `node` into the internal operator. */
tl_status tl_rewrite_as_q(tl_context *ctx, tl_graph_node *node, const tl_q_node *product,
                          bool is_packed);

#endif
