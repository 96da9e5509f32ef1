/* The elementwise operations that other operations may call: see TL_NESTED in core/call.h. */
#ifndef TL_OPS_MATH_ELEMENTWISE_H
#define TL_OPS_MATH_ELEMENTWISE_H

#include "tenlane/elementwise.h"

tl_status tl_op_binary(tl_context *ctx, tl_binary_op op, const tl_tensor *a, const tl_tensor *b,
                       tl_tensor **result);

#endif
