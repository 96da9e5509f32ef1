/* Resampling images with a separable filter. Bilinear resizing runs on it, and so do the gradients
 * of resizing and of averages. */
#ifndef TL_OPS_IMAGE_RESAMPLE_H
#define TL_OPS_IMAGE_RESAMPLE_H

#include "kernels/conv/resize.h"
#include "tensor/result.h"

/* `vertical` has the taps of each row of `y`, and `horizontal` of each column. `y` is not empty,
 * and if it is f32 or f64 it is dense in `layout`. */
tl_status tl_resample(tl_context *ctx, const tl_tensor *x, tl_layout layout,
                      const tl_taps *vertical, const tl_taps *horizontal, const tl_tensor *y);

#endif
