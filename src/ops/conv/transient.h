/* Convolution on a plain weight, which is packed into scratch memory for the one call. */
#ifndef TL_OPS_CONV_TRANSIENT_H
#define TL_OPS_CONV_TRANSIENT_H

#include "ops/conv/settings.h"

/* Whether the 4x4 tiles that cover this image save enough of a direct convolution's products. */
bool tl_winograd_tiles_pay(const tl_tensor *image);

/* All the tensors have one dtype, f32 or f64, and `bias` may be NULL. The rest is as for
 * tl_conv_run, except that an empty `y` is allowed. */
tl_status tl_convolve_images(tl_context *ctx, tl_conv_settings settings, const tl_tensor *x,
                             const tl_tensor *weight, const tl_tensor *bias, const tl_tensor *y);

#endif
