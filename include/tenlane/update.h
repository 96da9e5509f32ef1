/* Optimiser steps, in place. Their state is plain tensors that start as zeros, and may be in shared
 * memory. Workers that step one parameter concurrently can overwrite each other's changes to an
 * element, as in Hogwild, unless they hold a lock. */
#ifndef TENLANE_UPDATE_H
#define TENLANE_UPDATE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** SGD flag: use Nesterov momentum. */
#define TL_SGD_NESTEROV 1

/** Options for `tl_sgd_step`. Zero is each field's default. */
typedef struct tl_sgd_options {
    /** `sizeof(tl_sgd_options)`. */
    size_t size;
    /** The momentum factor: the fraction of the velocity that each step keeps. The default is 0. */
    double momentum;
    /**
     * The L2 penalty: this multiple of the parameter is added to the gradient. The default is 0.
     */
    double weight_decay;
    /** A combination of the `TL_SGD_` flags. */
    uint64_t flags;
    /**
     * The fraction of the gradient, up to 1, that is left out of the velocity. The default is 0. As
     * in PyTorch, the first step is not dampened. It is recognised by a velocity that is all +0, so
     * a step with dampening writes a zero velocity as -0. Dampening needs a momentum.
     */
    double dampening;
} tl_sgd_options;

/**
 * One step of `torch.optim.SGD`. The tensors share a shape and a floating dtype, but the `velocity`
 * of an f16 or bf16 parameter may be f32, which is more accurate. `velocity`, PyTorch's momentum
 * buffer, may be NULL if there is no momentum.
 */
tl_status tl_sgd_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                      tl_tensor *velocity, double learning_rate, const tl_sgd_options *options);

/**
 * Adam flag: decoupled weight decay (AdamW), which shrinks the parameter itself by
 * `learning_rate * weight_decay`.
 */
#define TL_ADAM_DECOUPLED 1
/** Adam flag: a `beta1`, `beta2` or `eps` of zero means zero, and not the default. */
#define TL_ADAM_NO_DEFAULTS 2

/** Options for `tl_adam_step`. Zero is each field's default. */
typedef struct tl_adam_options {
    /** `sizeof(tl_adam_options)`. */
    size_t size;
    /** The decay rate of the first moment, below 1. The default is 0.9. */
    double beta1;
    /** The decay rate of the second moment, below 1. The default is 0.999. */
    double beta2;
    /** Added to the denominator. The default is 1e-8. */
    double eps;
    /**
     * This multiple of the parameter is added to the gradient. The default is 0, even with
     * `TL_ADAM_DECOUPLED`, where PyTorch's `AdamW` has 0.01.
     */
    double weight_decay;
    /** A combination of the `TL_ADAM_` flags. */
    uint64_t flags;
} tl_adam_options;

/**
 * One step of `torch.optim.Adam`, or of `AdamW` with `TL_ADAM_DECOUPLED`. `step` is one i64 element
 * that counts this parameter's steps. It is advanced atomically, so workers that share it each take
 * a step number of their own. The other tensors share a shape and a floating dtype, but the moments
 * of an f16 or bf16 parameter may be f32, which is more accurate. A second moment that underflows
 * or overflows its dtype is estimated from the first moment and the gradient.
 */
tl_status tl_adam_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                       tl_tensor *first_moment, tl_tensor *second_moment, tl_tensor *step,
                       double learning_rate, const tl_adam_options *options);

/**
 * Scales `count` floating tensors by one factor, so that the L2 norm of all their elements together
 * is at most `max_norm`, as `torch.nn.utils.clip_grad_norm_` does. `norm` may be NULL, and
 * otherwise receives the norm before clipping. If that is NaN, every element becomes NaN.
 */
tl_status tl_clip_gradient_norm(tl_context *ctx, tl_tensor *const *gradients, size_t count,
                                double max_norm, double *norm);

#ifdef __cplusplus
}
#endif

#endif
