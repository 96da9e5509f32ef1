/* The gradients of softmax and of the norms that work a row at a time. The gradient of `x` may be
 * the same memory as that of the result. */
#ifndef TL_KERNELS_NN_NORMALIZE_BACKWARD_H
#define TL_KERNELS_NN_NORMALIZE_BACKWARD_H

#include "kernels/rows.h"

/* Consecutive rows of a layer norm or an RMS norm. */
typedef struct tl_norm_rows {
    size_t count, length;
    bool centred;
    double eps;
    const void *x, *y_gradient, *weight; /* the weight may be NULL */
    /* Each may be NULL. The last two are one row each, and are set to the sums over these rows. */
    void *x_gradient, *weight_gradient, *bias_gradient;
    void *scratch; /* one row */
} tl_norm_rows;

typedef struct tl_normalize_backward_kernels {
    /* Operands: the result's gradient, that of x (written), the result. */
    tl_row_kernel *softmax, *log_softmax;

    /* The same with x in place of the result. It takes `eps`, a double, and a row of scratch. */
    tl_row_kernel *l2_normalize;

    void (*layer_norm)(const tl_norm_rows *rows);

    /* Adds up `count` rows that are `stride` elements apart. */
    void (*add_rows)(size_t count, size_t length, const void *rows, size_t stride, void *sum);
} tl_normalize_backward_kernels;

TL_FAMILY_BY_WIDTH(tl_normalize_backward_kernels)

#endif
