/* What the norms share with their gradients, and with batch norm in training. */
#ifndef TL_OPS_NN_NORMALIZE_H
#define TL_OPS_NN_NORMALIZE_H

#include "tensor/check.h"

/* What the tape keeps of a norm, besides its tensors. */
typedef struct tl_norm_attributes {
    double eps;
    int64_t extent; /* the axis of an L2 norm, or the number of axes or groups */
} tl_norm_attributes;

/* Checks what group norm and batch norm have in common, and makes the weight and bias, which may be
 * NULL, contiguous in the compute dtype. */
tl_status tl_prepare_channel_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor **weight,
                                  const tl_tensor **bias, double eps);

#endif
