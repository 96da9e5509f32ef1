/* Loss functions, of floats. The operands share a dtype, which the result has too. Predictions and
 * targets have gradients, and weights do not. */
#ifndef TENLANE_LOSS_H
#define TENLANE_LOSS_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** How a loss combines its terms: one of the `TL_REDUCTION_` constants. */
typedef uint32_t tl_reduction;

/** Their mean, of rank 0. It is NaN if there are none. */
#define TL_REDUCTION_MEAN 0
/** Their sum, of rank 0. */
#define TL_REDUCTION_SUM 1
/** The terms themselves. */
#define TL_REDUCTION_NONE 2
/** Their sum divided by the size of axis 0. Only `tl_kl_divergence` takes it. */
#define TL_REDUCTION_BATCH_MEAN 3

/** Cross-entropy flag: an `ignore_index` of zero means class 0, and not the default. */
#define TL_CROSS_ENTROPY_IGNORE_ZERO 1

/** Options for `tl_cross_entropy`. Zero is each field's default. */
typedef struct tl_cross_entropy_options {
    /** `sizeof(tl_cross_entropy_options)`. */
    size_t size;
    /** The fraction of each target, up to 1, that is spread over all classes. The default is 0. */
    double label_smoothing;
    /**
     * A sample with this class index has no loss and no gradient, and does not count in the mean.
     * The default is -100.
     */
    int64_t ignore_index;
    /** A combination of the `TL_CROSS_ENTROPY_` flags. */
    uint64_t flags;
} tl_cross_entropy_options;

/**
 * `F.cross_entropy` of `logits` of shape `[N, C, ...]` or `[C]`. `target` is either class indices,
 * of any integer dtype and in that shape without `C`, or class probabilities like `logits`. An
 * index that is neither a class nor ignored is `TL_ERR_INDEX`. `class_weights` is NULL or has shape
 * `[C]`. With indices, the mean divides by the total weight of the targets.
 */
tl_status tl_cross_entropy(tl_context *ctx, const tl_tensor *logits, const tl_tensor *target,
                           const tl_tensor *class_weights, tl_reduction reduction,
                           const tl_cross_entropy_options *options, tl_tensor **result);

/**
 * `F.binary_cross_entropy_with_logits`. `target` has the shape of `logits`. `weight` multiplies
 * each term, and `positive_weight` its part for a positive target. Each is NULL or broadcasts to
 * that shape.
 */
tl_status tl_binary_cross_entropy_with_logits(tl_context *ctx, const tl_tensor *logits,
                                              const tl_tensor *target, const tl_tensor *weight,
                                              const tl_tensor *positive_weight,
                                              tl_reduction reduction, tl_tensor **result);

/** `F.mse_loss`: the squared error. `target` has the shape of `x`, and is not broadcast. */
tl_status tl_mse_loss(tl_context *ctx, const tl_tensor *x, const tl_tensor *target,
                      tl_reduction reduction, tl_tensor **result);

/**
 * `F.huber_loss`: half the squared error up to an error of `delta`, and linear beyond. `delta` is
 * above 0. At 1, PyTorch's default, this is also `F.smooth_l1_loss`. `target` has the shape of `x`.
 */
tl_status tl_huber_loss(tl_context *ctx, const tl_tensor *x, const tl_tensor *target, double delta,
                        tl_reduction reduction, tl_tensor **result);

/**
 * `F.kl_div`: `target * (log(target) - x)`, where `x` is log-probabilities. `target` has the shape
 * of `x`, and is probabilities, or their logarithms with `log_target`. The mean divergence of a
 * batch's rows is `TL_REDUCTION_BATCH_MEAN`.
 */
tl_status tl_kl_divergence(tl_context *ctx, const tl_tensor *x, const tl_tensor *target,
                           bool log_target, tl_reduction reduction, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
