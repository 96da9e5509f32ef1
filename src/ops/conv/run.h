/* Running a convolution on packed weights, a layer's or those of one call. */
#ifndef TL_OPS_CONV_RUN_H
#define TL_OPS_CONV_RUN_H

#include "ops/conv/plan.h"

typedef struct tl_packed_conv {
    const tl_conv_settings *settings;
    tl_conv_plan plan;
    const char *weights;
} tl_packed_conv;

/* The images have rank 4 and any strides, and are not empty. `residual` is NULL or has the shape of
 * `y`. That shape alone says how far the outputs go: the trailing padding is not read. It can fail
 * only before it writes. */
tl_status tl_conv_run(tl_context *ctx, const tl_packed_conv *packed, const tl_tensor *x,
                      const tl_tensor *y, const tl_tensor *residual);

#endif
