/* What a reduction records for its backward rule. */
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

#endif
