/* Taking a dropout mask from the context's generator. */
#ifndef TL_OPS_RANDOM_DROPOUT_MASK_H
#define TL_OPS_RANDOM_DROPOUT_MASK_H

#include "core/call.h"
#include "kernels/random/dropout_mask.h"

/* Checks `probability`, which is called `name`, and reserves a draw for each of `count` elements
 * unless it is 0. If the operation fails, the draws go back, so `mask` must outlive the frame. */
tl_status tl_draw_dropout_mask(tl_context *ctx, const char *name, double probability, size_t count,
                               tl_dropout_mask *mask);

#endif
