/* The gradient of a convolution's weight. */
#ifndef TL_OPS_CONV_BACKWARD_WEIGHT_H
#define TL_OPS_CONV_BACKWARD_WEIGHT_H

#include "ops/conv/settings.h"

/* `x` is the input and `gradient` is that of the result, as images of any strides. `result` is the
 * weight's gradient as an image, and is NCHW or NHWC. */
tl_status tl_sum_weight_gradient(tl_context *ctx, const tl_conv_settings *settings,
                                 const tl_tensor *x, const tl_tensor *gradient,
                                 const tl_tensor *result);

#endif
