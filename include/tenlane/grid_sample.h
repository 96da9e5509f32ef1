/* Sampling images and volumes at given coordinates. */
#ifndef TENLANE_GRID_SAMPLE_H
#define TENLANE_GRID_SAMPLE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** How grid sampling interpolates. */
typedef uint32_t tl_grid_mode;

/** PyTorch's `bilinear`, which is trilinear in a volume. This is the default. */
#define TL_GRID_BILINEAR 0
/** PyTorch's `nearest`. A tie goes to the even position. */
#define TL_GRID_NEAREST 1
/** PyTorch's `bicubic`: cubic convolution with `a = -0.75`, along each axis. */
#define TL_GRID_BICUBIC 2

/** What grid sampling reads outside its input. */
typedef uint32_t tl_grid_padding;

/** Zeros. This is the default. */
#define TL_GRID_PADDING_ZEROS 0
/** The nearest pixel of the border. */
#define TL_GRID_PADDING_BORDER 1
/** The input, reflected about the coordinates -1 and 1 as often as it takes. */
#define TL_GRID_PADDING_REFLECTION 2

/** Grid sampling flag: -1 and 1 are the centres of the corner pixels, and not their outer edges. */
#define TL_GRID_ALIGN_CORNERS 1

/** Options for `tl_grid_sample`. Zero is each field's default. */
typedef struct tl_grid_sample_options {
    /** `sizeof(tl_grid_sample_options)`. */
    size_t size;
    /** The interpolation method. */
    tl_grid_mode mode;
    /** What lies outside the input. */
    tl_grid_padding padding_mode;
    /** 0 or `TL_GRID_ALIGN_CORNERS`. */
    uint64_t flags;
} tl_grid_sample_options;

/**
 * `F.grid_sample`, on floats: samples `x`, `[N, C, H, W]`, at the points of `grid`, `[N, h, w, 2]`,
 * and gives `[N, C, h, w]`. It also takes one or three spatial axes, with as many coordinates. A
 * point lists the width's coordinate first. -1 to 1 spans the input, and NaN counts as -1.
 * `options` may be NULL. A new result is channels-last if `x` is.
 */
tl_status tl_grid_sample(tl_context *ctx, const tl_tensor *x, const tl_tensor *grid,
                         const tl_grid_sample_options *options, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
