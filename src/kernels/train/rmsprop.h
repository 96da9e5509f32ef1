/* The RMSprop step, for tl_map. */
#ifndef TL_KERNELS_TRAIN_RMSPROP_H
#define TL_KERNELS_TRAIN_RMSPROP_H

#include "kernels/family.h"

typedef struct tl_rmsprop_factors {
    double rate, alpha, eps, weight_decay, momentum;
    bool centered;
} tl_rmsprop_factors;

typedef struct tl_rmsprop_kernels {
    /* Operands: the parameter, its gradient and the mean square; then the mean if it is centered,
     * and the velocity unless the momentum is zero. */
    tl_map_kernel *step;
} tl_rmsprop_kernels;

TL_FAMILY_BY_WIDTH(tl_rmsprop_kernels)

#endif
