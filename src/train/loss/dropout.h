/* What dropout shares with its backward rule. A call's attributes are its tl_dropout_mask. */
#ifndef TL_TRAIN_LOSS_DROPOUT_H
#define TL_TRAIN_LOSS_DROPOUT_H

#include "kernels/train/dropout.h"
#include "tensor/result.h"

/* Multiplies a checked input by the mask. A new result has the axis order of `like`. */
tl_status tl_apply_dropout(tl_context *ctx, const tl_dropout_mask *mask, const tl_tensor *x,
                           const tl_tensor *like, tl_tensor **result);

#endif
