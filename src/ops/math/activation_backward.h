/* Running a kernel of kernels/train/derivative.h from a backward rule. Like public functions, these
 * open a call of their own. */
#ifndef TL_OPS_MATH_ACTIVATION_BACKWARD_H
#define TL_OPS_MATH_ACTIVATION_BACKWARD_H

#include "kernels/train/derivative.h"
#include "tensor/result.h"

static inline const tl_derivative_kernels *tl_derivatives(const tl_context *ctx,
                                                          const tl_tensor *gradient) {
    return tl_derivative_kernels_for(ctx->isa, gradient->dtype);
}

typedef struct tl_derivative_job {
    const char *name; /* for the profile and messages */
    tl_map_kernel *kernel;
    const void *parameters;
    double element_cycles;
    /* Gives the result its dtype, shape and axis order. Its elements are not read. */
    const tl_tensor *like;
    const tl_tensor *inputs[TL_MAX_OPERANDS - 1]; /* they broadcast to it, and end at a NULL */
} tl_derivative_job;

/* `*result` is NULL, or a destination, which may be one of the inputs. */
tl_status tl_map_derivative(tl_context *ctx, const tl_derivative_job *job, tl_tensor **result);

/* The gradient of an activation's input, from that of its result. `saved` is the result or the
 * input, as tl_activation_saves_result says. `activation` is not TL_ACTIVATION_NONE. */
tl_status tl_activation_backward(tl_context *ctx, tl_activation activation, double negative_slope,
                                 const tl_tensor *gradient, const tl_tensor *saved,
                                 tl_tensor **result);

#endif
