/* Pooling over the last one or two axes of `[N, C, L]` or `[N, C, H, W]`, or the same without N. */
#ifndef TENLANE_POOLING_H
#define TENLANE_POOLING_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Pooling flag: keep a final window that extends past the padded input, as `ceil_mode`. */
#define TL_POOLING_CEIL 1
/** Pooling flag: leave the padding out of an average's divisor, as `count_include_pad=False`. */
#define TL_POOLING_EXCLUDE_PADDING 2

/**
 * Options for `tl_max_pool` and `tl_average_pool`. Zero is each field's default. Each pair is
 * height, then width. 1-D pooling uses the first, and the second must then be zero, equal to the
 * first or, for a stride or dilation, 1.
 */
typedef struct tl_pooling_options {
    /** `sizeof(tl_pooling_options)`. */
    size_t size;
    /** The default is the window's size. */
    int64_t stride[2];
    /** Added on both sides. At most half the window. */
    int64_t padding[2];
    /** For max pooling only. The default is 1. */
    int64_t dilation[2];
    /** A combination of the `TL_POOLING_` flags. */
    uint64_t flags;
} tl_pooling_options;

/**
 * `F.max_pool1d` or `F.max_pool2d`, on floating dtypes. `window` is the kernel size, and its length
 * `window_rank` is 1 or 2. Padding is ignored, and NaN propagates. A new result is channels-last
 * (NHWC) if `x` is.
 */
tl_status tl_max_pool(tl_context *ctx, const tl_tensor *x, const int64_t *window,
                      size_t window_rank, const tl_pooling_options *options, tl_tensor **result);

/** `F.avg_pool1d` or `F.avg_pool2d`, with the arguments of `tl_max_pool`. */
tl_status tl_average_pool(tl_context *ctx, const tl_tensor *x, const int64_t *window,
                          size_t window_rank, const tl_pooling_options *options,
                          tl_tensor **result);

/** `adaptive_avg_pool1d` or `adaptive_avg_pool2d`: the last `size_count` axes get these `sizes`. */
tl_status tl_adaptive_average_pool(tl_context *ctx, const tl_tensor *x, const int64_t *sizes,
                                   size_t size_count, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
