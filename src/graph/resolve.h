/* Turning what a file says into a graph that passes can rely on: see edit.h. */
#ifndef TL_GRAPH_RESOLVE_H
#define TL_GRAPH_RESOLVE_H

#include "graph/graph.h"

/* Resolves names, expands functions, finds each node's operator, and sorts the nodes. It fails with
 * the one refusal if anything is missing. It works outside any call. */
tl_status tl_resolve_module(tl_context *ctx, tl_module *module);

#endif
