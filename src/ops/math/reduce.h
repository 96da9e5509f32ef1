/* What a reduction records for its backward rule, and the sum that other operations use. */
#ifndef TL_OPS_MATH_REDUCE_H
#define TL_OPS_MATH_REDUCE_H

#include "tenlane/reduce.h"
#include "tensor/axes.h"

/* Two more codes after those of tl_reduce. */
enum { TL_REDUCE_VARIANCE = TL_REDUCE_LOG_SUM_EXP + 1, TL_REDUCE_DEVIATION };

typedef struct tl_reduction {
    tl_reduce_op op;
    tl_axes axes;
    double correction; /* of a variance or a standard deviation */
} tl_reduction;

/* tl_reduce with TL_REDUCE_SUM, which drops the axes. See TL_NESTED in core/call.h. */
tl_status tl_op_sum(tl_context *ctx, const tl_tensor *x, const int32_t *axes, size_t axis_count,
                    tl_tensor **result);

#endif
