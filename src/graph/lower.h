/* Lowering a module to a model, by way of its encoded program (runner/program/decode.h). */
#ifndef TL_GRAPH_LOWER_H
#define TL_GRAPH_LOWER_H

#include "graph/graph.h"

/* Counts the nodes of each operator, as the module was loaded or as it was optimised. */
tl_status tl_count_operators(tl_context *ctx, tl_module *module, bool is_optimized);

/* It works outside any call. */
tl_status tl_lower_module(tl_context *ctx, tl_module *module, tl_model **out);

#endif
