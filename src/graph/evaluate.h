/* Reading constants, and checking or running one node alone. These work outside any call. */
#ifndef TL_GRAPH_EVALUATE_H
#define TL_GRAPH_EVALUATE_H

#include "graph/graph.h"

/* The constant of `value`, with its data. */
tl_status tl_graph_read(tl_context *ctx, tl_graph_value *value, const tl_tensor **tensor);

/* Whether all inputs are constants, and the operator is not random and has no subgraph. */
bool tl_graph_can_evaluate(const tl_graph_node *node);

/* Runs such a node. `outputs` has room for each output, and receives tensors with any strides for
 * the caller to destroy. One that nothing reads, or that is no tensor, is NULL. The graph is
 * unchanged, so the caller may ignore a failure. */
tl_status tl_graph_evaluate(tl_context *ctx, tl_graph_node *node, tl_tensor **outputs);

/* Checks a node's arity and, if `runs_check`, calls its operator's `check`. */
tl_status tl_check_graph_node(tl_context *ctx, const tl_graph_node *node, bool runs_check);

#endif
