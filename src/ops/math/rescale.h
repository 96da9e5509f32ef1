/* Bringing rows whose sums overflow or underflow into range, so that they can be folded again. */
#ifndef TL_OPS_MATH_RESCALE_H
#define TL_OPS_MATH_RESCALE_H

#include "ops/math/fold.h"

/* `sums` came from `folding`, and may be of `squares`. If no row needs scaling, `*scales` is NULL.
 * Otherwise it has a power of two for each row, which is 1 for those that were safe, and
 * `folding->x` becomes a temporary of the scaled rows. */
tl_status tl_rescale(tl_context *ctx, tl_folding *folding, const tl_tensor *sums, bool squares,
                     tl_tensor **scales);

#endif
