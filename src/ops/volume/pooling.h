/* 3-D pooling is separable: it pools each slice, and then pools those along the depth. Both stages
 * work on dense volumes of rank 5, in one layout. */
#ifndef TL_OPS_VOLUME_POOLING_H
#define TL_OPS_VOLUME_POOLING_H

#include "ops/image/pooling.h"
#include "ops/volume/volume.h"

/* A call's settings, which the tape records. */
typedef struct tl_pooling_3d {
    tl_pooling planar, depth;
    tl_layout layout;
} tl_pooling_3d;

/* The view for the first stage: the slices as images, or if row-major as more channels. */
static inline tl_tensor tl_slices_of(const tl_tensor *volume, tl_layout layout) {
    const int64_t *shape = volume->shape;
    tl_tensor images = tl_selected(volume, TL_DEPTH, 0);
    images.shape[layout == TL_LAYOUT_CHANNELS_LAST ? TL_N : TL_C] *= shape[TL_DEPTH];
    tl_set_layout(&images, layout);
    return images;
}

/* The view for the second: signals along the depth, with a channel for each element of a slice. */
static inline tl_tensor tl_depth_signals_of(const tl_tensor *volume, tl_layout layout) {
    tl_tensor signals = *volume;
    signals.rank = 3;
    if (layout != TL_LAYOUT_CHANNELS_LAST) {
        signals.shape[TL_N] *= signals.shape[TL_C];
        signals.shape[TL_C] = 1;
    }
    signals.shape[TL_C] *= tl_shape_count(volume->shape + 3, 2);
    tl_set_layout(&signals, TL_LAYOUT_CHANNELS_LAST);
    return signals;
}

/* The temporary between the stages, for the input `x` and the result `y`. */
static inline tl_status tl_pooled_slices(tl_context *ctx, const tl_tensor *x, const tl_tensor *y,
                                         tl_tensor **slices) {
    tl_tensor shaped = *y;
    shaped.shape[TL_DEPTH] = x->shape[TL_DEPTH];
    return tl_temporary(ctx, x->dtype, shaped.shape, TL_VOLUME_RANK, slices);
}

#endif
