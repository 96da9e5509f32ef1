/* Kernels that turn folds into a reduction's result, and running sums. */
#ifndef TL_KERNELS_REDUCE_H
#define TL_KERNELS_REDUCE_H

#include "kernels/rows.h"

typedef struct tl_quotient {
    double divisor;
    bool root;    /* take the square root of the quotient */
    double count; /* of the elements behind each sum, for `variance` */
} tl_quotient;

typedef struct tl_reduce_kernels {
    /* Operands: the result, a sum. Takes a tl_quotient. */
    tl_map_kernel *divide;
    /* Operands: the result, then TL_FOLD_SQUARES and TL_FOLD_SUM about one centre. The same. */
    tl_map_kernel *variance;
    /* Operands: the result, TL_FOLD_EXPONENTIALS about the maximum, the maximum. */
    tl_map_kernel *log_sum;

    /* Operands: x, the result. Both ways give the same bits, and integers give i64. */
    tl_row_kernel *running_sum, *running_sum_across, *running_integer_sum;
} tl_reduce_kernels;

TL_FAMILY_BY_WIDTH(tl_reduce_kernels)

#endif
