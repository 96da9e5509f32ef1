/* Optimiser steps, in place. Their state is plain tensors that start as zeros, and may be in shared
 * memory. Workers that step one parameter at the same moment can overwrite each other's changes to
 * an element, unless they hold a lock. */
#ifndef TENLANE_UPDATE_H
#define TENLANE_UPDATE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** SGD flag: use Nesterov's momentum. */
#define TL_SGD_NESTEROV 1

/** Options for `tl_sgd_step`. Zero is each field's default. */
typedef struct tl_sgd_options {
    /** `sizeof(tl_sgd_options)`. */
    size_t size;
    /** The share of the velocity that each step keeps. The default is none. */
    double momentum;
    /** This multiple of the parameter is added to the gradient. The default is none. */
    double weight_decay;
    /** A combination of the `TL_SGD_` flags. */
    uint64_t flags;
    /**
     * The share of the gradient, up to 1, that is left out of the velocity. The default is none.
     * As in PyTorch, nothing is left out of the first step, which is the one whose velocity is all
     * +0. A step with dampening writes a zero as -0. Dampening needs a momentum.
     */
    double dampening;
} tl_sgd_options;

/**
 * One step of `torch.optim.SGD`. The tensors share a shape and a floating dtype, but the `velocity`
 * of an f16 or bf16 parameter may be f32, which is more exact. It may be NULL if there is no
 * momentum.
 */
tl_status tl_sgd_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                      tl_tensor *velocity, double learning_rate, const tl_sgd_options *options);

/** Adam flag: shrink the parameter itself by `learning_rate * weight_decay`, as AdamW does. */
#define TL_ADAM_DECOUPLED 1
/** Adam flag: a `beta1`, `beta2` or `eps` of zero means zero, and not the default. */
#define TL_ADAM_NO_DEFAULTS 2

/** Options for `tl_adam_step`. Zero is each field's default. */
typedef struct tl_adam_options {
    /** `sizeof(tl_adam_options)`. */
    size_t size;
    /** The share of the first moment that each step keeps, below 1. The default is 0.9. */
    double beta1;
    /** The share of the second moment that each step keeps, below 1. The default is 0.999. */
    double beta2;
    /** Added to the denominator. The default is 1e-8. */
    double eps;
    /**
     * This multiple of the parameter is added to the gradient. The default is none, also with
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
 * of an f16 or bf16 parameter may be f32, which is more exact. A second moment that is too small or
 * too large for its dtype is estimated from the first moment and the gradient.
 */
tl_status tl_adam_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                       tl_tensor *first_moment, tl_tensor *second_moment, tl_tensor *step,
                       double learning_rate, const tl_adam_options *options);

/**
 * Scales `count` floating tensors by one factor, so that the L2 norm of all their elements together
 * is at most `max_norm`, as `torch.nn.utils.clip_grad_norm_` does. `norm` may be NULL, and
 * otherwise receives the norm from before. If that is NaN, every element becomes NaN.
 */
tl_status tl_clip_gradient_norm(tl_context *ctx, tl_tensor *const *gradients, size_t count,
                                double max_norm, double *norm);

#ifdef __cplusplus
}
#endif

#endif
