/* Checking ONNX's indices, which may be negative, and turning them into i64 positions. */
#ifndef TL_RUNNER_TENSORS_POSITIONS_H
#define TL_RUNNER_TENSORS_POSITIONS_H

#include "runner/step.h"

/* Sets `*positions` to a view of an intermediate, in the shape of `indices`, which are along an
 * axis of this size. */
tl_status tl_positions_along(tl_context *ctx, tl_step *step, const tl_tensor *indices, int64_t size,
                             tl_tensor *positions);

/* The same where the last axis of `indices` holds coordinates along the axes of `x` from `first`.
 * The positions lack that axis, and are row-major among those axes. */
tl_status tl_positions_of_tuples(tl_context *ctx, tl_step *step, const tl_tensor *indices,
                                 const tl_tensor *x, size_t first, tl_tensor *positions);

#endif
