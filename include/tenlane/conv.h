/* Convolution: on plain tensors, and as a layer whose weights are packed once at creation. */
#ifndef TENLANE_CONV_H
#define TENLANE_CONV_H

#include "activation.h"
#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `torch.nn.Conv1d`, `Conv2d`, `ConvTranspose1d` or `ConvTranspose2d` with packed weights. It is
 * immutable, so any number of threads may use it at once.
 */
typedef struct tl_conv tl_conv;

/** Convolution flag: the transposed convolution. */
#define TL_CONV_TRANSPOSED 1
/**
 * Convolution flag: never use the Winograd algorithm, which may otherwise be chosen for a 3x3
 * kernel of stride and dilation 1 with one group. It is two to three times as fast, but has a few
 * times the rounding error, and makes the packed weights up to five times as large.
 */
#define TL_CONV_NO_WINOGRAD 2
/** Convolution flag: a `negative_slope` of zero means zero, not the default. */
#define TL_CONV_SLOPED 4

/**
 * Options for `tl_conv_create` and `tl_convolve`. Zero is each field's default. Each pair is
 * height, then width. A 1-D convolution uses the first, and the second must then be zero, the
 * default or equal to the first.
 */
typedef struct tl_conv_options {
    /** `sizeof(tl_conv_options)`. */
    size_t size;
    /** The default is 1. */
    int64_t stride[2];
    /** The default is 1. */
    int64_t dilation[2];
    /** Zero padding at the top and left. A transposed convolution crops its result by as much. */
    int64_t padding_before[2];
    /** The same at the bottom and right. PyTorch's `padding` sets both fields. */
    int64_t padding_after[2];
    /** Added to a transposed convolution's result at the bottom and right. */
    int64_t output_padding[2];
    /** Splits the channels into this many independent convolutions. The default is 1. */
    int64_t groups;
    /** The fused activation, applied after the bias, batch norm and residual. */
    tl_activation activation;
    /** A combination of the `TL_CONV_` flags. */
    uint32_t flags;
    /** For `TL_ACTIVATION_LEAKY_RELU` only. The default is 0.01; see `TL_CONV_SLOPED`. */
    double negative_slope;
    /** The running mean, `[outputs]`, of a following batch norm to fold into the weights. */
    const tl_tensor *norm_mean;
    /** That norm's running variance. Set it with `norm_mean`, or neither. */
    const tl_tensor *norm_variance;
    /** That norm's weight. The default is ones. */
    const tl_tensor *norm_weight;
    /** That norm's bias. The default is zeros. */
    const tl_tensor *norm_bias;
    /** That norm's epsilon, which is positive. The default is 1e-5. */
    double norm_eps;
} tl_conv_options;

/**
 * `F.conv1d`, `conv2d`, `conv_transpose1d` or `conv_transpose2d`, and then the options' activation.
 * `x` is f32 or f64, and `weight` and `bias` have its dtype. Shapes and layouts are as for
 * `tl_conv_create` and `tl_conv_forward`. `bias` and `options` may be NULL, and the options may not
 * have a batch norm. It packs the weight on every call, so a layer is faster for fixed weights.
 */
tl_status tl_convolve(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                      const tl_tensor *bias, const tl_conv_options *options, tl_tensor **result);

/**
 * Packs a copy of `weight`, `[outputs, inputs / groups, height, width]`, and of `bias`, `[outputs]`
 * or NULL. A weight of rank 3 makes a 1-D convolution. A transposed convolution's weight starts
 * with `[inputs, outputs / groups]`. Any floating dtype is accepted, and stored as f32.
 */
tl_status tl_conv_create(tl_context *ctx, const tl_tensor *weight, const tl_tensor *bias,
                         const tl_conv_options *options, tl_conv **out);

/**
 * `activation(norm(convolution(x) + bias) + residual)`. `x` is f32, of shape `[N, C, H, W]` or
 * `[N, C, L]`, or the same without `N`. `residual` is NULL or broadcasts to the result. `x` may
 * have any strides, but channels-last (NHWC) is faster than contiguous (NCHW). A new result is
 * channels-last if `x` is.
 */
tl_status tl_conv_forward(tl_context *ctx, const tl_conv *layer, const tl_tensor *x,
                          const tl_tensor *residual, tl_tensor **result);

/**
 * The whole layer, options included, as a read-only u8 vector that shares the layer's memory. Put
 * it in a bundle, and other processes can open the layer with no copy and no packing. Only this
 * release can use it, so files and persistent segments refuse it with `TL_ERR_UNSUPPORTED`.
 */
tl_status tl_conv_packed(tl_context *ctx, const tl_conv *layer, tl_tensor **out);

/**
 * Opens a layer from the result of `tl_conv_packed`. A tensor from a bundle is used in place, and
 * any other is copied. Fails with `TL_ERR_VERSION` if it was packed by another release or for
 * another instruction set, and with `TL_ERR_FORMAT` if it is not such a layer.
 */
tl_status tl_conv_from_packed(tl_context *ctx, const tl_tensor *packed, tl_conv **out);

/** Destroys the layer. No call may be using it. */
void tl_conv_destroy(tl_conv *layer);

#ifdef __cplusplus
}
#endif

#endif
