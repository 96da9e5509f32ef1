/* The softmax and log-softmax kernels. The result may be the same memory as `x`. */
#ifndef TL_KERNELS_NN_SOFTMAX_H
#define TL_KERNELS_NN_SOFTMAX_H

#include "kernels/rows.h"

/* Operands: x, the result. They take no parameters. */
typedef struct tl_softmax_kernels {
    tl_row_kernel *softmax, *log_softmax;
} tl_softmax_kernels;

TL_FAMILY_BY_WIDTH(tl_softmax_kernels)

#endif
