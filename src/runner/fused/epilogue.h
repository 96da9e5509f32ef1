/* The residual and the activation of a fused layer, where its kernel cannot apply them. */
#ifndef TL_RUNNER_FUSED_EPILOGUE_H
#define TL_RUNNER_FUSED_EPILOGUE_H

#include "runner/step.h"
#include "tenlane/activation.h"

#define TL_EPILOGUE_ATTRIBUTES "activation:i slope:f"

typedef struct tl_fused_activation {
    tl_activation kind;
    double slope;
} tl_fused_activation;

tl_status tl_read_activation(tl_context *ctx, const tl_step *step, tl_fused_activation *activation);

/* Whether `x` broadcasts to this shape, and so does not enlarge it. */
bool tl_fits_within(const tl_tensor *x, const int64_t *shape, size_t rank);

/* Sets the step's output to `activation(sums + residual)`. `sums` is an intermediate, and
 * `residual` may be NULL. */
tl_status tl_finish_layer(tl_context *ctx, tl_step *step, tl_tensor *sums,
                          const tl_tensor *residual, tl_fused_activation activation);

#endif
