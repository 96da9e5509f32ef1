/* Preparing a step of SGD or Adam from the arguments of its public function. */
#ifndef TL_OPS_OPTIM_UPDATE_H
#define TL_OPS_OPTIM_UPDATE_H

#include "ops/optim/step.h"
#include "tenlane/update.h"

/* `update` is a tl_sgd_update, or for Adam a tl_adam_update. */
tl_status tl_prepare_sgd(tl_context *ctx, const void *update, tl_step *step);
tl_status tl_prepare_adam(tl_context *ctx, const void *update, tl_step *step);

#endif
