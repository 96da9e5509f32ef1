/* Making, linking and unlinking nodes and values: what building and editing share. */
#ifndef TL_GRAPH_NODE_H
#define TL_GRAPH_NODE_H

#include "graph/graph.h"

/* A value that is not defined yet. `name` must last as long as the module. */
tl_status tl_new_value(tl_context *ctx, tl_graph *graph, const char *name, tl_graph_value **out);

/* Each defines a value. */
void tl_set_output(tl_graph_node *node, size_t index, tl_graph_value *value);
tl_status tl_set_constant(tl_context *ctx, tl_graph_value *value, const tl_tensor *tensor,
                          const tl_lazy_tensor *lazy);

/* Moves an input from its value's list of readers to that of `value`, which may be NULL. */
void tl_set_use(tl_graph_use *use, tl_graph_value *value);

/* Gives `node` a new array of inputs, which are all left out. */
tl_status tl_new_inputs(tl_context *ctx, tl_graph_node *node, size_t count);

/* Gives `node` the names, inputs and attributes of `spec`. It does not unlink any old inputs. */
tl_status tl_fill_node(tl_context *ctx, tl_graph_node *node, const tl_node_spec *spec);

/* Makes such a node before `before`, with outputs that the caller must set. */
tl_status tl_new_node(tl_context *ctx, tl_graph_node *before, const tl_node_spec *spec,
                      tl_graph_node **out);

/* The list of a graph's nodes. `before` may be its sink. */
void tl_link_node(tl_graph_node *node, tl_graph_node *before);
void tl_unlink_node(tl_graph_node *node);

/* Unlinks every input of the node and of its subgraphs. Unless `unread` is NULL, it frees constants
 * that lose their last reader, and pushes nodes that do on that stack, through `next_in_work`. */
void tl_drop_inputs(tl_graph_node *node, tl_graph_node **unread);
void tl_drop_graph(tl_graph *graph, tl_graph_node **unread);
void tl_note_unread(tl_graph_value *value, tl_graph_node **unread);

bool tl_has_subgraph(const tl_graph_node *node);

/* The node's name, or else that of its first output. */
const char *tl_node_label(const tl_graph_node *node);

#endif
