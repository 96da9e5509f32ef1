/* Convolution and pooling over the last three axes of `[N, C, D, H, W]`, or the same without N. */
#ifndef TENLANE_VOLUME_H
#define TENLANE_VOLUME_H

#include "conv.h"
#include "pooling.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Options for `tl_convolve_3d`. Zero is each field's default. Triples are depth, height, width. */
typedef struct tl_conv_3d_options {
    /** `sizeof(tl_conv_3d_options)`. */
    size_t size;
    /** The default is 1. */
    int64_t stride[3];
    /** The default is 1. */
    int64_t dilation[3];
    /** Zero padding at the start of each axis. A transposed convolution crops by as much. */
    int64_t padding_before[3];
    /** The same at the end of each axis. PyTorch's `padding` sets both fields. */
    int64_t padding_after[3];
    /** Added to a transposed convolution's result at the end of each axis. */
    int64_t output_padding[3];
    /** Splits the channels into this many independent convolutions. The default is 1. */
    int64_t groups;
    /** A combination of `TL_CONV_TRANSPOSED` and `TL_CONV_NO_WINOGRAD`. */
    uint64_t flags;
} tl_conv_3d_options;

/**
 * `F.conv3d` or `F.conv_transpose3d`, on f32 or f64. `weight` is
 * `[outputs, inputs / groups, depth, height, width]`, or starts with `[inputs, outputs / groups]`
 * if transposed. `bias` is `[outputs]`. It and `options` may be NULL. A new result is channels-last
 * (NDHWC) if `x` is, which is the faster layout.
 */
tl_status tl_convolve_3d(tl_context *ctx, const tl_tensor *x, const tl_tensor *weight,
                         const tl_tensor *bias, const tl_conv_3d_options *options,
                         tl_tensor **result);

/** Options for 3-D pooling. Zero is each field's default. Triples are depth, height, width. */
typedef struct tl_pooling_3d_options {
    /** `sizeof(tl_pooling_3d_options)`. */
    size_t size;
    /** The default is the window's size. */
    int64_t stride[3];
    /** Added on both sides. At most half the window. */
    int64_t padding[3];
    /** For max pooling only. The default is 1. */
    int64_t dilation[3];
    /** A combination of the `TL_POOLING_` flags. */
    uint64_t flags;
} tl_pooling_3d_options;

/**
 * `F.max_pool3d`, on floating dtypes. `window` is the kernel's three sizes. Padding is ignored, and
 * NaN propagates. `options` may be NULL. A new result is channels-last (NDHWC) if `x` is.
 */
tl_status tl_max_pool_3d(tl_context *ctx, const tl_tensor *x, const int64_t *window,
                         const tl_pooling_3d_options *options, tl_tensor **result);

/** `F.avg_pool3d`, with the arguments of `tl_max_pool_3d`. */
tl_status tl_average_pool_3d(tl_context *ctx, const tl_tensor *x, const int64_t *window,
                             const tl_pooling_3d_options *options, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
