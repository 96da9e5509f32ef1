/* Dropout, with random numbers from the context's generator. */
#ifndef TENLANE_DROPOUT_H
#define TENLANE_DROPOUT_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/**
 * `F.dropout` in training: multiplies each element of a floating tensor by 0 with this probability,
 * and otherwise by `1 / (1 - probability)`. For one seed and stream, the mask is the same for any
 * dtype, strides, thread count and instruction set. A tape does not store it, but generates it
 * again. A probability of 0 does not advance the generator.
 */
tl_status tl_dropout(tl_context *ctx, const tl_tensor *x, double probability, tl_tensor **result);

#ifdef __cplusplus
}
#endif

#endif
