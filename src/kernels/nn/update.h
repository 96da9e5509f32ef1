/* Optimiser steps for tl_map. The operands are the parameter, its gradient and then its state. */
#ifndef TL_KERNELS_NN_UPDATE_H
#define TL_KERNELS_NN_UPDATE_H

#include "kernels/family.h"

#include <stdatomic.h>

/* The range and precision of the dtype that an optimiser state is stored in. */
typedef struct tl_state_range {
    double min, max; /* positive values; a smaller one may have underflowed */
    double ulp;      /* the ULP at 1, or zero if the kernel computes in this dtype */
} tl_state_range;

/* There is a velocity operand unless the momentum is zero. */
typedef struct tl_sgd_factors {
    double rate, momentum, dampening, weight_decay;
    bool nesterov;
    bool marks_zeros; /* store a zero velocity as -0, to tell it from the first step's +0 */
    tl_state_range range;
} tl_sgd_factors;

typedef struct tl_adam_factors {
    double beta1, beta2, eps;
    double weight_decay; /* added to the gradient */
    double kept;         /* the fraction of the parameter that decoupled weight decay keeps */
    double rate;         /* the learning rate times the first moment's bias correction */
    double first_scale;  /* that correction */
    double root_scale;   /* the bias correction of the second moment's square root */
    /* The bias-corrected root of the second moment divided by the first moment, if only step 1 had
     * a nonzero gradient. */
    double oldest_ratio;
    double dither; /* in [0, 1): an f16 or bf16 moment rounds up if its fraction is larger */
    tl_state_range first_range, second_range;
} tl_adam_factors;

typedef struct tl_update_kernels {
    tl_map_kernel *sgd, *adam;
    /* Sets the atomic_bool that its parameter points to if its one operand has any bit set. */
    tl_map_kernel *find_bits;
    tl_map_kernel *scale; /* multiplies its one operand by two doubles in turn */
    double (*sum_of_squares)(size_t count, const void *from, double scale); /* of from * scale */
} tl_update_kernels;

TL_FAMILY_BY_WIDTH(tl_update_kernels)

#endif
