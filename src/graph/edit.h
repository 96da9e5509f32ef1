/* Changing a resolved graph, for passes. Every node then has its operator, nodes are in topological
 * order, and there are no functions or Constant nodes. A pass runs outside any call, as an operator
 * does (runner/step.h), and a failure abandons the module. Each function takes time in proportion
 * to what it changes. */
#ifndef TL_GRAPH_EDIT_H
#define TL_GRAPH_EDIT_H

#include "graph/evaluate.h"

/* Makes a node, with new values as its outputs, just before `before`, which may be a sink. Its
 * inputs must be defined by then. An `output_count` of 0 means one. */
tl_status tl_graph_insert(tl_context *ctx, tl_graph_node *before, const tl_node_spec *spec,
                          tl_graph_node **out);

/* Turns `node` into `spec`, where it stands, and prunes its old inputs. It keeps its outputs, or
 * the first `output_count` if that is not 0, and its name unless `spec` has one. `spec` may point
 * into the node. */
tl_status tl_graph_rewrite(tl_context *ctx, tl_graph_node *node, const tl_node_spec *spec);

/* Makes an input, below the node's count, read `value`, which may be NULL. Prunes the old one. */
void tl_graph_set_input(tl_graph_node *node, size_t index, tl_graph_value *value);

/* Makes every reader of `old`, graph outputs included, read `value`. Prunes `old`. */
void tl_graph_replace(tl_graph_value *old, tl_graph_value *value);

/* If nothing reads `value`, frees its constant, or removes its producer if that has no other output
 * in use, and so on up the graph. */
void tl_graph_prune(tl_graph_value *value);

/* A new constant, which any graph of the module may read. It has its own handle on `tensor`, whose
 * elements must never change, or a copy if that is not row-major. */
tl_status tl_graph_constant(tl_context *ctx, tl_module *module, const tl_tensor *tensor,
                            tl_graph_value **out);

/* Moves the nodes of `body`, a subgraph of `node` that has no inputs, to just before `node`, and
 * replaces the node's outputs by those of `body`. It is for an If whose condition is known. */
void tl_graph_inline(tl_graph_node *node, tl_graph *body);

/* Calls `visit` on each node of `graph` in order, and on those of a node's subgraphs before that
 * node. It may edit the graph. Nodes that it inserts before the current one are not visited. */
typedef tl_status tl_visit_fn(tl_context *ctx, tl_graph_node *node, void *user);
tl_status tl_graph_visit(tl_context *ctx, tl_graph *graph, tl_visit_fn *visit, void *user);

/* Removes every node and constant that no output needs. */
void tl_module_prune(tl_module *module);

#endif
