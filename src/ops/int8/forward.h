/* Running an 8-bit integer layer, inside a call. */
#ifndef TL_OPS_INT8_FORWARD_H
#define TL_OPS_INT8_FORWARD_H

#include "ops/image/window.h"
#include "ops/int8/layer.h"
#include "tenlane/activation.h"

/* The input's quantisation, and what becomes of the sums, in the order of the fields. */
typedef struct tl_int8_call {
    tl_affine input;
    /* Of a matrix product, NULL or one for each row: they add to its zero point and multiply its
     * scale. */
    const int32_t *row_zero_points;
    const float *row_scales;
    const tl_tensor *residual; /* NULL, or f32 that broadcasts to an f32 result */
    float low, high;           /* clip the result, unless it is i32 */
    tl_activation activation;  /* of an f32 result; not one that is a clamp */
    double slope;
    tl_affine output; /* an i32 result is the sums, and an f32 one needs only its dtype */
} tl_int8_call;

/* `x` is `[N, C, H, W]`, and `sizes` the result's height and width. The padding stands for zero. A
 * new result is channels-last. */
tl_status tl_int8_convolve(tl_context *ctx, const tl_int8_layer *layer, const tl_tensor *x,
                           const tl_window *window, const int64_t sizes[2],
                           const tl_int8_call *call, tl_tensor **result);

/* From `[..., inputs]` to `[..., outputs]`. */
tl_status tl_int8_multiply(tl_context *ctx, const tl_int8_layer *layer, const tl_tensor *x,
                           const tl_int8_call *call, tl_tensor **result);

#endif
