/* Optimiser steps over a set of parameters. */
#ifndef TL_TRAIN_OPTIM_STEP_ALL_H
#define TL_TRAIN_OPTIM_STEP_ALL_H

#include "ops/optim/step.h"

/* Prepares and then runs a step for each of `count` structs of `update_size` bytes. Like a
 * tl_sgd_update, each starts with a parameter and a gradient. */
tl_status tl_step_all(tl_context *ctx, tl_prepare_fn *prepare, const void *updates,
                      size_t update_size, size_t count);

#endif
