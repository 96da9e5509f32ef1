/* What AveragePool shares with its quantised form. */
#ifndef TL_RUNNER_LAYERS_POOL_H
#define TL_RUNNER_LAYERS_POOL_H

#include "runner/step.h"

/* Replaces f32 or f64 `*x` by an intermediate: its averages in the step's window. */
tl_status tl_pool_averages(tl_context *ctx, tl_step *step, tl_tensor *x);

#endif
