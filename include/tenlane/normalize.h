/* Softmax and the normalisation layers. */
#ifndef TENLANE_NORMALIZE_H
#define TENLANE_NORMALIZE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `torch.softmax` of floats along `axis`, with no overflow in `exp`. A row that holds NaN or `inf`,
 * or nothing but `-inf`, gives NaN throughout. A new result keeps the layout of `x`.
 */
tl_status tl_softmax(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **result);

/** `torch.log_softmax`: the logarithm of `tl_softmax`, accurate even where that underflows. */
tl_status tl_log_softmax(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **result);

/**
 * `F.layer_norm` of floats over the last `axis_count` axes, at least one:
 * `(x - mean) / sqrt(variance + eps) * weight + bias`, with the population variance. It stays
 * accurate when the mean is large. `weight` and `bias` have the shape of those axes and the dtype
 * of `x`, and each may be NULL. `eps` must not be negative, and PyTorch's default is `1e-5`.
 */
tl_status tl_layer_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                        const tl_tensor *bias, size_t axis_count, double eps, tl_tensor **result);

/** `F.rms_norm`: `x / sqrt(mean(x * x) + eps) * weight`, with arguments as in `tl_layer_norm`. */
tl_status tl_rms_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                      size_t axis_count, double eps, tl_tensor **result);

/**
 * `F.group_norm` of floats of shape `[N, C, ...]`: as `tl_layer_norm` over each of a sample's
 * `groups` equal groups of consecutive channels. `C` groups give instance norm. `weight` and `bias`
 * have shape `[C]` and the dtype of `x`, and each may be NULL. A new result keeps the layout of
 * `x`.
 */
tl_status tl_group_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                        const tl_tensor *bias, int64_t groups, double eps, tl_tensor **result);

/**
 * `F.batch_norm` for inference, of floats of shape `[N, C, ...]`:
 * `(x - mean) / sqrt(variance + eps) * weight + bias`. The other tensors have shape `[C]` and the
 * dtype of `x`, and `weight` and `bias` may each be NULL. A new result keeps the layout of `x`.
 * `mean` and `variance` have no gradient, and must not be tracked.
 */
tl_status tl_batch_norm(tl_context *ctx, const tl_tensor *x, const tl_tensor *mean,
                        const tl_tensor *variance, const tl_tensor *weight, const tl_tensor *bias,
                        double eps, tl_tensor **result);

/**
 * `F.batch_norm` in training, of f32 or f64: as `tl_batch_norm`, with each channel's own mean and
 * population variance. A channel must not have exactly one element.
 *
 * `running_mean` and `running_variance` are both NULL, or are updated in place if the call succeeds
 * and `x` is not empty: each becomes `(1 - momentum) * running + momentum * statistic`, with the
 * unbiased variance. No gradient flows to them, so they are not tracked. They must not overlap `x`,
 * `weight` or the result. `momentum` is from 0 to 1,
 * and PyTorch's default is 0.1.
 */
tl_status tl_batch_norm_train(tl_context *ctx, const tl_tensor *x, tl_tensor *running_mean,
                              tl_tensor *running_variance, const tl_tensor *weight,
                              const tl_tensor *bias, double momentum, double eps,
                              tl_tensor **result);

/**
 * `F.normalize` of floats: `x / max(norm, eps)`, with the L2 norm along `axis`. `eps` must not be
 * negative, and PyTorch's default is `1e-12`.
 */
tl_status tl_l2_normalize(tl_context *ctx, const tl_tensor *x, int32_t axis, double eps,
                          tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
