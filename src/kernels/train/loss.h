/* Elementwise losses, and their derivatives. */
#ifndef TL_KERNELS_TRAIN_LOSS_H
#define TL_KERNELS_TRAIN_LOSS_H

#include "kernels/family.h"

typedef enum { TL_LOSS_MSE, TL_LOSS_HUBER, TL_LOSS_KL, TL_LOSS_KL_LOG, TL_LOSS_BCE } tl_loss_kind;

/* What a kernel computes: the loss, or its derivative by one operand. */
typedef enum { TL_LOSS_VALUE, TL_LOSS_BY_X, TL_LOSS_BY_TARGET } tl_loss_output;

typedef struct tl_loss_parameters {
    tl_loss_kind kind;
    tl_loss_output output;
    double scale; /* multiplies every term */
    double delta; /* Huber's */
    bool has_weight, has_positive_weight;
} tl_loss_parameters;

typedef struct tl_loss_kernels {
    /* Operands: the result, x, the target, and then those of the two weights that it has. */
    tl_map_kernel *terms;
    double (*sum)(size_t count, const void *terms);
} tl_loss_kernels;

TL_FAMILY_BY_WIDTH(tl_loss_kernels)

#endif
