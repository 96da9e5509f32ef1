/* Kernels for the normalisation layers. A result may be the same memory as `x`. */
#ifndef TL_KERNELS_NN_NORMALIZE_H
#define TL_KERNELS_NN_NORMALIZE_H

#include "kernels/rows.h"

#include <stdatomic.h>

typedef struct tl_norm_parameters {
    double eps;
    const void *weight, *bias; /* each as long as a row, or NULL */
    /* For group norm. */
    double channel_length; /* the number of elements in each channel's moments */
    atomic_bool *marked;   /* relaxed is enough: it is read after the parallel loop has ended */
} tl_norm_parameters;

/* All take tl_norm_parameters. */
typedef struct tl_normalize_kernels {
    /* Operands: x, the result. */
    tl_row_kernel *layer_norm, *rms_norm, *l2_normalize;

    /* Operands: x, the result, centre, scale, shift. Gives (x - centre) * scale + shift. The last
     * three have rows as long as those of x, or are all broadcast along the row. The shift may be
     * absent. */
    tl_row_kernel *affine;

    /* Batch norm's scale. Operands: variance, scale (written), weight. The weight may be absent. */
    tl_row_kernel *batch_factors;

    /* Group norm's scale and shift. A row is a group's channels. Operands: their centres, sums of
     * squares and sums of offsets, weight, bias. The two sums are overwritten with scale and shift.
     * The last two may be absent. A group whose moments overflow or underflow is marked by a first
     * centre of NaN, and its scale and shift are just the weight and bias. */
    tl_row_kernel *group_factors;

    /* Group norm's slow path. A row is a group. Operands: its elements, its centres. If the group
     * is marked, the elements are standardized to mean 0 and variance 1, and the centres become
     * 0. */
    tl_row_kernel *standardize_marked;
} tl_normalize_kernels;

TL_FAMILY_BY_WIDTH(tl_normalize_kernels)

#endif
