/* Kernels that turn folds into a reduction's result, and cumulative sums. */
#ifndef TL_KERNELS_REDUCE_REDUCE_H
#define TL_KERNELS_REDUCE_REDUCE_H

#include "kernels/rows.h"

#include <stdatomic.h>

typedef struct tl_quotient {
    double divisor;
    bool root;    /* take the square root of the quotient */
    double count; /* the number of elements in each sum, for `variance` */
} tl_quotient;

/* A sum is unsafe if it may have overflowed, or is a sum of squares that may have underflowed. */
typedef struct tl_safety_check {
    bool squares;
    atomic_bool *found; /* relaxed is enough: it is read after the parallel loop has ended */
} tl_safety_check;

typedef struct tl_reduce_kernels {
    /* Operands: the result, a sum. Takes a tl_quotient. */
    tl_map_kernel *divide;
    /* Operands: the result, TL_FOLD_SUM about a centre, that centre. Takes a tl_quotient. */
    tl_map_kernel *mean_about;
    /* Operands: the result, then TL_FOLD_SQUARES and TL_FOLD_SUM about one centre. Takes a
     * tl_quotient. */
    tl_map_kernel *variance;
    /* Operands: the result, TL_FOLD_EXPONENTIALS about the maximum, the maximum. */
    tl_map_kernel *log_sum;

    /* Operand: sums. Takes a tl_safety_check, and finds those that are unsafe. */
    tl_map_kernel *find_unsafe;
    /* Operands: each row's largest magnitude, which is replaced by its scale, and its sum. Takes a
     * tl_safety_check, and sets `found` if any scale is not 1. */
    tl_map_kernel *choose_scales;
    /* Operands: the result, a row, its scale. Using the binary multiply would link all of
     * tl_binary_kernels. */
    tl_map_kernel *scale;
    /* Operands: the result, the reduction of a scaled row, its scale. */
    tl_map_kernel *unscale, *unscale_mean;

    /* Cumulative sums. Operands: x, the result. The first two give the same bits, and the integer
     * one gives i64. */
    tl_row_kernel *running_sum, *running_sum_across, *running_integer_sum;
} tl_reduce_kernels;

TL_FAMILY_BY_WIDTH(tl_reduce_kernels)

#endif
