/* The vocabulary in which passes describe patterns. Every value and node here may be NULL, which
 * matches nothing, so calls chain without checks between them. */
#ifndef TL_GRAPH_PASSES_MATCH_H
#define TL_GRAPH_PASSES_MATCH_H

#include "graph/passes/pass.h"
#include "tenlane/activation.h"

/* Whether `node` is one of these standard operators: "Add Sub Mul". */
bool tl_node_is_any(const tl_graph_node *node, const char *types);

static inline tl_graph_value *tl_operand_of(const tl_graph_node *node, size_t index) {
    return node != NULL ? tl_node_input(node, index) : NULL;
}

/* The input of a node with two that is not `value`. NULL if neither is, or both are. */
tl_graph_value *tl_other_operand(const tl_graph_node *node, const tl_graph_value *value);

/* The node whose first output `value` is, if that is one of these operators. */
tl_graph_node *tl_made_by(const tl_graph_value *value, const char *types);

/* The same, if `value` has a sole reader, so that the node goes when that one is replaced. */
tl_graph_node *tl_made_once_by(const tl_graph_value *value, const char *types);

/* The sole reader of `value`, if that is one of these operators. */
tl_graph_node *tl_read_once_by(const tl_graph_value *value, const char *types);

/* Whether `value` is a constant with one element, of any rank and dtype. */
bool tl_is_number(const tl_graph_value *value, double *number);

/* The same, if broadcasting it against `x` cannot add axes. */
bool tl_is_scalar_for(const tl_graph_value *value, const tl_graph_value *x, double *number);

/* Whether `value` is a constant with one element, which is `number`. */
bool tl_equals(const tl_graph_value *value, double number);

/* Whether `number` is `wanted`, but for a few roundings to `dtype`. */
bool tl_is_about(double number, double wanted, tl_dtype dtype);

/* A list of integers from the attribute `name` or else, as in later opsets, from a short constant
 * input. One that is left out has no items. It is false if the list is not known at load. */
bool tl_node_list(const tl_graph_node *node, const char *name, size_t index, tl_ints *list);

/* The number of elements of a value of rank 0 or 1 that shape arithmetic makes, or -1. */
int64_t tl_length_of(const tl_graph_value *value);

/* Whether `node` is a Slice of step 1 along one axis, with constant bounds. */
typedef struct tl_slice_bounds {
    int64_t axis, start, end;
} tl_slice_bounds;

bool tl_is_plain_slice(const tl_graph_node *node, tl_slice_bounds *bounds);

/* Whether `node` is a Clip whose bounds are constant and in order. */
bool tl_clip_bounds(const tl_graph_node *node, double *low, double *high);

/* The activation that `node` applies to its first input, if a layer can fuse it. `*slope` is set
 * for a leaky ReLU. */
tl_activation tl_activation_of(const tl_graph_node *node, float *slope);

/* The fields of a tl_node_spec:
 *     tl_graph_rewrite(ctx, node, &(tl_node_spec){"Mul", TL_OPERANDS(x, x)}) */
#define TL_OPERANDS(...)                         \
    .inputs = (tl_graph_value *[]){__VA_ARGS__}, \
    .input_count = sizeof((tl_graph_value *[]){__VA_ARGS__}) / sizeof(tl_graph_value *)
#define TL_WITH(...)                             \
    .attributes = (tl_attribute[]){__VA_ARGS__}, \
    .attribute_count = sizeof((tl_attribute[]){__VA_ARGS__}) / sizeof(tl_attribute)

/* tl_graph_insert, which gives the node's first output. */
tl_status tl_insert_value(tl_context *ctx, tl_graph_node *before, const tl_node_spec *spec,
                          tl_graph_value **out);

/* tl_graph_constant, which destroys `tensor`, even if it fails. */
tl_status tl_adopt_constant(tl_context *ctx, tl_module *module, tl_tensor *tensor,
                            tl_graph_value **out);

/* A new constant of rank 0. */
tl_status tl_scalar_constant(tl_context *ctx, tl_module *module, tl_dtype dtype, double number,
                             tl_graph_value **out);

/* The number of `dtype` in ONNX, as Cast takes it. */
int64_t tl_onnx_number_of(tl_dtype dtype);

#endif
