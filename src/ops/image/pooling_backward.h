/* The gradients of pooling, for other rules to call. See TL_NESTED in core/call.h. */
#ifndef TL_OPS_IMAGE_POOLING_BACKWARD_H
#define TL_OPS_IMAGE_POOLING_BACKWARD_H

#include "ops/image/pooling.h"

/* An average takes only the shape and layout of `x`. */
typedef tl_status tl_pooling_backward_fn(tl_context *ctx, const tl_pooling *pooling,
                                         const tl_tensor *x, const tl_tensor *gradient,
                                         tl_tensor **result);

tl_pooling_backward_fn tl_op_max_pool_backward, tl_op_average_pool_backward;

#endif
