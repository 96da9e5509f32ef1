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

/** RMSprop flag: divide by the gradient's standard deviation, and not its root mean square. */
#define TL_RMSPROP_CENTERED 1
/** RMSprop flag: an `alpha` or `eps` of zero means zero, and not the default. */
#define TL_RMSPROP_NO_DEFAULTS 2

/** Options for `tl_rmsprop_step`. Zero is each field's default. */
typedef struct tl_rmsprop_options {
    /** `sizeof(tl_rmsprop_options)`. */
    size_t size;
    /** The decay rate of the running means, up to 1. The default is 0.99. */
    double alpha;
    /** Added to the denominator, after its square root. The default is 1e-8. */
    double eps;
    /** This multiple of the parameter is added to the gradient. The default is 0. */
    double weight_decay;
    /** The fraction of the velocity that each step keeps. The default is 0. */
    double momentum;
    /** A combination of the `TL_RMSPROP_` flags. */
    uint64_t flags;
} tl_rmsprop_options;

/**
 * One step of `torch.optim.RMSprop`. The tensors share a shape and a floating dtype, but the state
 * of an f16 or bf16 parameter is f32. `mean` may be NULL unless it is centered, and `velocity` if
 * there is no momentum. PyTorch calls the three `square_avg`, `grad_avg` and `momentum_buffer`.
 */
tl_status tl_rmsprop_step(tl_context *ctx, tl_tensor *parameter, const tl_tensor *gradient,
                          tl_tensor *square_mean, tl_tensor *mean, tl_tensor *velocity,
                          double learning_rate, const tl_rmsprop_options *options);

/** The arguments of one `tl_sgd_step`. */
typedef struct tl_sgd_update {
    /** The parameter. */
    tl_tensor *parameter;
    /** Its gradient. If this is NULL, the entry is skipped, and its other fields are not read. */
    const tl_tensor *gradient;
    /** The velocity, or NULL if there is no momentum. */
    tl_tensor *velocity;
    /** The learning rate. */
    double learning_rate;
    /** The options, or NULL. */
    const tl_sgd_options *options;
    /** Unless it is NULL, `gradient` is the rows of a sparse one, as in `tl_sparse_sgd_step`. */
    const tl_tensor *indices;
} tl_sgd_update;

/**
 * Steps a set of parameters, with the bits of `count` calls of `tl_sgd_step` in this order. It
 * checks every entry before it writes anything, and divides the work of all among the threads at
 * once. It is quickest where an entry's tensors have the same dense strides.
 */
tl_status tl_sgd_step_all(tl_context *ctx, const tl_sgd_update *updates, size_t count);

/** The arguments of one `tl_adam_step`. */
typedef struct tl_adam_update {
    /** The parameter. */
    tl_tensor *parameter;
    /** Its gradient. If this is NULL, the entry is skipped, and its other fields are not read. */
    const tl_tensor *gradient;
    /** The running mean of the gradient. */
    tl_tensor *first_moment;
    /** The running mean of its square. */
    tl_tensor *second_moment;
    /** The count of this parameter's steps. */
    tl_tensor *step;
    /** The learning rate. */
    double learning_rate;
    /** The options, or NULL. */
    const tl_adam_options *options;
    /** Unless it is NULL, `gradient` is the rows of a sparse one, as in `tl_sparse_adam_step`. */
    const tl_tensor *indices;
} tl_adam_update;

/** As `tl_sgd_step_all`, for `tl_adam_step`. */
tl_status tl_adam_step_all(tl_context *ctx, const tl_adam_update *updates, size_t count);

/** The arguments of one `tl_rmsprop_step`. */
typedef struct tl_rmsprop_update {
    /** The parameter. */
    tl_tensor *parameter;
    /** Its gradient. If this is NULL, the entry is skipped, and its other fields are not read. */
    const tl_tensor *gradient;
    /** The running mean of the squared gradient. */
    tl_tensor *square_mean;
    /** The running mean of the gradient, or NULL unless it is centered. */
    tl_tensor *mean;
    /** The velocity, or NULL if there is no momentum. */
    tl_tensor *velocity;
    /** The learning rate. */
    double learning_rate;
    /** The options, or NULL. */
    const tl_rmsprop_options *options;
} tl_rmsprop_update;

/** As `tl_sgd_step_all`, for `tl_rmsprop_step`. */
tl_status tl_rmsprop_step_all(tl_context *ctx, const tl_rmsprop_update *updates, size_t count);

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
