/* Bringing rows whose sums overflow or underflow into range, so that they can be reduced again. */
#ifndef TL_OPS_MATH_RESCALE_H
#define TL_OPS_MATH_RESCALE_H

#include "ops/math/fold.h"

/* `sums` is the result of `folding`, and `squares` says whether it is a sum of squares. If no row
 * needs scaling, `*scales` is NULL. Otherwise it has a power of two for each row, which is 1 for
 * rows that were in range, and `folding` is changed to give the scaled rows: by its `scales` for
 * bf16, and otherwise by a temporary `x`. */
tl_status tl_rescale(tl_context *ctx, tl_folding *folding, const tl_tensor *sums, bool squares,
                     tl_tensor **scales);

#endif
