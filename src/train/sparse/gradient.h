/* Settling the sparse terms of a watched tensor's gradient, before it is taken from the tape. A
 * failure in either function leaves the gradient's value as it was. */
#ifndef TL_TRAIN_SPARSE_GRADIENT_H
#define TL_TRAIN_SPARSE_GRADIENT_H

#include "tape/node.h"

/* Replaces the terms, one or more, by a coalesced one that nothing else references. */
tl_status tl_coalesce_gradient(tl_context *ctx, tl_variable *variable);

/* Moves the terms into the dense gradient. */
tl_status tl_densify_gradient(tl_context *ctx, tl_variable *variable);

#endif
