/* Resizing images. */
#ifndef TENLANE_RESIZE_H
#define TENLANE_RESIZE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** The interpolation method. */
typedef uint32_t tl_resize_mode;

/** PyTorch's `nearest`, of any dtype: the input pixel under the output pixel's top left corner. */
#define TL_RESIZE_NEAREST 1
/**
 * PyTorch's `nearest-exact`, of any dtype: the input pixel under the output pixel's centre, as in
 * Pillow.
 */
#define TL_RESIZE_NEAREST_EXACT 2
/** PyTorch's `bilinear`, of floats. */
#define TL_RESIZE_BILINEAR 3

/**
 * Resize flag, for bilinear: `align_corners=True`, which aligns the centres of the corner pixels
 * instead of their edges.
 */
#define TL_RESIZE_ALIGN_CORNERS 1
/** Resize flag, for bilinear: widen the filter when downsampling, as torchvision and Pillow do. */
#define TL_RESIZE_ANTIALIAS 2

/** Options for `tl_resize`. Zero is each field's default. */
typedef struct tl_resize_options {
    /** `sizeof(tl_resize_options)`. */
    size_t size;
    /** A combination of the `TL_RESIZE_` flags. */
    uint64_t flags;
    /**
     * PyTorch's `scale_factor` for the height: output pixels for each input pixel, used to place
     * the samples unless corners are aligned. The default is the ratio of the two heights. As in
     * PyTorch, bilinear resizing does not interpolate between rows if the height is unchanged.
     */
    double height_scale;
    /** The same for the width. */
    double width_scale;
} tl_resize_options;

/**
 * `F.interpolate`: resizes `x` from `[N, C, H, W]` to `[N, C, height, width]`. Both heights and
 * both widths are positive. A new result is channels-last (NHWC) if `x` is. `options` may be NULL.
 *
 * Sample coordinates are computed in f32, except for bilinear resizing of f64.
 */
tl_status tl_resize(tl_context *ctx, tl_resize_mode mode, const tl_tensor *x, int64_t height,
                    int64_t width, const tl_resize_options *options, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
