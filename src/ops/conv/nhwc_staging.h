/* Running a convolution method on images of any strides, NCHW among them. An image that the method
 * cannot use in place is copied through an NHWC buffer a part at a time, so that scratch memory
 * does not grow with the image. */
#ifndef TL_OPS_CONV_NHWC_STAGING_H
#define TL_OPS_CONV_NHWC_STAGING_H

#include "ops/conv/method.h"

typedef struct tl_nhwc_staging {
    const tl_conv_method *method;
    int64_t images, rows, columns; /* of the result, in one part */
    void *x, *y, *residual;        /* each is NULL where the image is used in place */
    const void *zeros;
    tl_thread_scratch scratch;
} tl_nhwc_staging;

/* Allocates for passes whose window and result are no larger than these, with the same strides.
 * `residual` is NULL or has the shape of `y`. */
tl_status tl_nhwc_staging_open(tl_context *ctx, const tl_conv_method *method,
                               const tl_conv_shape *shape, const tl_tensor *x, const tl_tensor *y,
                               const tl_tensor *residual, bool buffers_result,
                               tl_nhwc_staging *staging);

/* `whole` has its shape, weights, images and epilogue set, except for the epilogue's residual. Its
 * other fields are overwritten. */
void tl_nhwc_staging_run(tl_context *ctx, const tl_nhwc_staging *staging, tl_conv_pass *whole,
                         const tl_tensor *residual);

#endif
