/* Preparing a step of SGD or Adam for a gradient that may be sparse. */
#ifndef TL_TRAIN_SPARSE_STEP_H
#define TL_TRAIN_SPARSE_STEP_H

#include "ops/optim/update.h"

/* tl_prepare_sgd and tl_prepare_adam, but the update may have `indices`. */
tl_status tl_prepare_any_sgd(tl_context *ctx, const void *update, tl_step *step);
tl_status tl_prepare_any_adam(tl_context *ctx, const void *update, tl_step *step);

#endif
