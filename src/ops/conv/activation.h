/* A convolution's activation in a call that is recorded. Where its derivative needs its input, the
 * activation is not fused, and the tape keeps that input. */
#ifndef TL_OPS_CONV_ACTIVATION_H
#define TL_OPS_CONV_ACTIVATION_H

#include "kernels/train/derivative.h"
#include "ops/conv/settings.h"
#include "tape/record.h"
#include "tensor/map.h"

/* Sets `*fused` to what the convolution is to compute, and `*sums` to where: a kept temporary, or
 * `y` itself. */
static inline tl_status tl_split_activation(tl_context *ctx, const tl_conv_settings *settings,
                                            tl_tensor *y, tl_conv_settings *fused,
                                            tl_tensor **sums) {
    *fused = *settings;
    *sums = y;
    if (!tl_is_recording(ctx) ||
        tl_activation_saves_result(settings->activation, settings->slope)) {
        return TL_OK;
    }
    fused->activation = TL_ACTIVATION_NONE;
    TL_TRY(tl_temporary(ctx, y->dtype, y->shape, y->rank, sums));
    tl_set_layout_like(*sums, y);
    return tl_keep(ctx, *sums);
}

static inline void tl_finish_activation(tl_context *ctx, const tl_conv_settings *settings,
                                        const tl_tensor *sums, const tl_tensor *y) {
    if (sums != y) {
        const tl_activation_kernels *kernels = tl_activation_kernels_for(ctx->isa, y->dtype);
        tl_map(ctx, &(tl_map_job){kernels->activate[settings->activation],
                                  &settings->slope,
                                  1,
                                  TL_ORDER_MEMORY,
                                  2,
                                  {{y, y->dtype, TL_WRITE}, {sums, y->dtype, TL_READ}}});
    }
}

#endif
