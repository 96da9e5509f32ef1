/* Building a module by name, as a file describes it. The parts may come in any order: a name may be
 * used before it is defined, or be defined in an outer graph, and nodes need not be sorted. All
 * text is copied. These functions work inside a call. */
#ifndef TL_GRAPH_BUILD_H
#define TL_GRAPH_BUILD_H

#include "graph/graph.h"

/* An empty graph, to become a TL_ATTR_GRAPH of one node. `module->main` exists from the start. */
tl_status tl_graph_new(tl_context *ctx, tl_module *module, tl_graph **out);

/* The value that `name` means in `graph`. The empty name gives NULL. */
tl_status tl_graph_named(tl_context *ctx, tl_graph *graph, const char *name, tl_graph_value **out);

/* Each is called once for a graph. A subgraph's ports may have only a name. */
tl_status tl_graph_set_inputs(tl_context *ctx, tl_graph *graph, const tl_model_port *ports,
                              size_t count);
tl_status tl_graph_set_outputs(tl_context *ctx, tl_graph *graph, const tl_model_port *ports,
                               size_t count);

/* Defines `name` as a constant, with a new handle on `tensor`, whose elements must never change.
 * Unless `lazy` is NULL, `tensor` is only a description, as in tensor/bundle.h, and `read` is
 * called inside a call when the elements are first needed. */
tl_status tl_graph_add_initializer(tl_context *ctx, tl_graph *graph, const char *name,
                                   const tl_tensor *tensor, const tl_lazy_tensor *lazy);

/* Defines `name` as a constant that we cannot hold. If anything reads it, the model is refused for
 * `what`, as in "dtype uint16". */
tl_status tl_graph_add_unsupported(tl_context *ctx, tl_graph *graph, const char *name,
                                   const char *what);

/* Appends a node, whose `output_count` outputs have these names. A Constant becomes a constant. */
tl_status tl_graph_add_node(tl_context *ctx, tl_graph *graph, const tl_node_spec *spec,
                            const char *const *outputs);

/* Adds a function of the `type`, `domain` and `overload` of `spec`, whose attributes are its
 * defaults, and gives its empty body. Calls are expanded before any pass runs. */
tl_status tl_module_add_function(tl_context *ctx, tl_module *module, const tl_node_spec *spec,
                                 tl_graph **body);

/* Both are UTF-8. A repeated key keeps its last value. */
tl_status tl_module_set_metadata(tl_context *ctx, tl_module *module, const char *key,
                                 const char *value);

/* Adds an item, such as "dtype string", to the one refusal, unless it is there. Loading goes on, to
 * find the others. */
tl_status tl_module_refuse(tl_context *ctx, tl_module *module, const char *what);

/* For the stages after reading. */

/* Whether `spec` is a Constant node with a value, and defining the node's output as that value. */
bool tl_is_constant_spec(const tl_node_spec *spec);
tl_status tl_define_constant(tl_context *ctx, const tl_node_spec *spec, tl_graph_value *value);

typedef struct tl_function {
    tl_graph *body;
    tl_graph_node signature; /* has the default attributes */
    size_t expanded_nodes;   /* 0 until it is known */
} tl_function;

/* The function that `node` calls, or NULL. */
tl_function *tl_function_of(const tl_graph_node *node);

#endif
