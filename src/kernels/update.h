/* Optimiser steps for tl_map. The operands are the parameter, its gradient and then its state. */
#ifndef TL_KERNELS_UPDATE_H
#define TL_KERNELS_UPDATE_H

#include "kernels/family.h"

/* There is a velocity operand unless the momentum is zero. */
typedef struct tl_sgd_factors {
    double rate, momentum, dampening, weight_decay;
    bool nesterov;
} tl_sgd_factors;

typedef struct tl_adam_factors {
    double beta1, beta2, eps;
    double weight_decay; /* added to the gradient */
    double kept;         /* the share of the parameter that decoupled decay leaves */
    double rate;         /* with the first moment's bias correction */
    double root_scale;   /* the bias correction of the second moment's root */
} tl_adam_factors;

typedef struct tl_update_kernels {
    tl_map_kernel *sgd, *adam;
    tl_map_kernel *scale; /* multiplies its one operand by two doubles in turn */
    double (*sum_of_squares)(size_t count, const void *from, double scale); /* of from * scale */
} tl_update_kernels;

TL_FAMILY_BY_WIDTH(tl_update_kernels)

#endif
