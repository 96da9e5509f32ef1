/* 3-D convolution as 2-D convolution. The slices of a volume are a batch of images, and the taps
 * along the depth become channels: im2col along that axis alone. That is done a slab at a time,
 * which bounds its memory.
 *
 * The wide side is the one that windows slide over: the input of a plain convolution, and the
 * result of a transposed one. The narrow side has a slice for each window. */
#ifndef TL_OPS_VOLUME_SLABS_H
#define TL_OPS_VOLUME_SLABS_H

#include "ops/conv/settings.h"
#include "ops/volume/volume.h"

/* A call's settings, which the tape records. */
typedef struct tl_conv_3d {
    tl_conv_settings planar; /* of one tap along the depth */
    int64_t stride, dilation, before;
} tl_conv_3d;

/* Some slices of some samples, and some taps. */
typedef struct tl_slab {
    const tl_conv_3d *conv;
    tl_conv_settings settings; /* of its 2-D convolution */
    tl_tensor narrow, weight;  /* its parts of those */
    tl_tensor wide;            /* all the slices of its samples */
    int64_t start;             /* the slice of `wide` under its first tap, which may be outside */
    bool repeats;              /* an earlier slab had these slices, with other taps */
} tl_slab;

typedef tl_status tl_slab_fn(tl_context *ctx, const tl_slab *slab, const void *user);

/* The tensors have rank 5, and are not empty. Each visit has a frame of its own. */
tl_status tl_for_each_slab(tl_context *ctx, const tl_conv_3d *conv, const tl_tensor *wide,
                           const tl_tensor *narrow, const tl_tensor *weight, tl_slab_fn *visit,
                           const void *user);

/* Give the slab's sides as temporary batches of images, or as views where the strides allow. */
tl_status tl_unfold_slab(tl_context *ctx, const tl_slab *slab, tl_tensor *images);
tl_status tl_narrow_images(tl_context *ctx, const tl_slab *slab, tl_tensor *images);

/* The convolution of volumes of rank 5. `bias` may be NULL. It can fail after writing to `y`. */
tl_status tl_convolve_volumes(tl_context *ctx, const tl_conv_3d *conv, const tl_tensor *x,
                              const tl_tensor *weight, const tl_tensor *bias, const tl_tensor *y);

#endif
