/* 1-D convolution of stride 1 by Winograd's algorithm, which halves the multiplications. It goes
 * with a packed layer, which has the bias and computes whatever this cannot do accurately. */
#ifndef TL_RUNNER_FUSED_WINOGRAD_1D_H
#define TL_RUNNER_FUSED_WINOGRAD_1D_H

#include "ops/conv/plan.h"
#include "runner/step.h"

/* The size of the transformed weights, or 0 for a layer that gains nothing from them. */
size_t tl_winograd_1d_bytes(const tl_conv *layer);

/* Transforms the layer's `weight`, times the f32 `scale` of each output unless that is NULL, into a
 * new u8 vector. */
tl_status tl_winograd_1d_pack(tl_context *ctx, const tl_conv *layer, const tl_tensor *weight,
                              const tl_tensor *scale, tl_tensor **out);

/* Whether the layer's padding, and a result of this length, suit it. */
bool tl_winograd_1d_suits(const tl_conv *layer, int64_t length);

/* As tl_conv_forward, on f32 tensors of rank 3. `y` is a channels-last intermediate. */
tl_status tl_winograd_1d(tl_context *ctx, tl_step *step, const tl_conv *layer,
                         const tl_tensor *transformed, const tl_tensor *x,
                         const tl_tensor *residual, const tl_tensor *y);

#endif
