/* Expanding calls of a model's own functions. */
#ifndef TL_GRAPH_FUNCTIONS_H
#define TL_GRAPH_FUNCTIONS_H

#include "graph/graph.h"

/* Replaces each call in the main graph by a copy of the function's body. Names must be resolved. */
tl_status tl_expand_functions(tl_context *ctx, tl_module *module);

/* Fails if subgraphs and calls nest `depth` deep, and that is too deep. */
tl_status tl_check_depth(tl_context *ctx, size_t depth);

#endif
