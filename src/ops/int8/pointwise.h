/* Operations on quantised tensors that have no weights. They run inside a call. */
#ifndef TL_OPS_INT8_POINTWISE_H
#define TL_OPS_INT8_POINTWISE_H

#include "kernels/int8/pointwise.h"
#include "ops/image/window.h"

typedef enum {
    TL_INT8_CONVERT, /* quantises, dequantises or requantises one input */
    TL_INT8_ADD,
    TL_INT8_MULTIPLY,
} tl_int8_op;

typedef struct tl_int8_operands {
    const tl_tensor *tensors[2]; /* which broadcast; a lone one may be floating */
    tl_affine inputs[2];
    float low, high;  /* clip a result of bytes */
    tl_affine output; /* of bytes, or floating if the input is bytes */
} tl_int8_operands;

/* A new result has the axis order of an input. */
tl_status tl_int8_elementwise(tl_context *ctx, tl_int8_op op, const tl_int8_operands *operands,
                              tl_tensor **result);

/* Quantises a floating `x` to i8, u8 or i16, or dequantises an integer one to a floating dtype, in
 * f32. `scale` and `zero_point` broadcast to `x`. */
tl_status tl_int8_convert_each(tl_context *ctx, const tl_tensor *x, const tl_tensor *scale,
                               const tl_tensor *zero_point, tl_dtype dtype, tl_tensor **result);

/* The u8 quantisation whose range just holds zero and the numbers of `x`, which is f32. */
tl_status tl_int8_fit(tl_context *ctx, const tl_tensor *x, tl_affine *affine);

/* Replaces `*x`, which is `[N, C, H, W]` of bytes, by a temporary copy unless it is channels-last.
 */
tl_status tl_int8_channels_last(tl_context *ctx, const tl_tensor **x);

/* `x` is `[N, C, H, W]` of bytes, and `sizes` the result's height and width. A new result is
 * channels-last. */
tl_status tl_int8_max_pool(tl_context *ctx, const tl_tensor *x, const tl_window *window,
                           const int64_t sizes[2], tl_tensor **result);

#endif
