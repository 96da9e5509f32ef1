/* Folding a tensor along any axes: what the reductions and group norm are made of. */
#ifndef TL_OPS_MATH_FOLD_H
#define TL_OPS_MATH_FOLD_H

#include "kernels/reduce/fold.h"
#include "kernels/reduce/reduce.h"
#include "tensor/rows.h"

typedef struct tl_folding {
    const tl_tensor *x;
    tl_axes axes;
    tl_dtype dtype; /* to compute in: f32, f64, i32 or i64 */
} tl_folding;

/* Folds into `y`, of any dtype. It and `centre`, which may be NULL, have the shape of `x` with size
 * 1 along the axes. The order depends on that shape alone. A failure leaves `y` untouched. */
tl_status tl_fold_into(tl_context *ctx, const tl_folding *folding, tl_fold_op op,
                       const tl_tensor *centre, const tl_tensor *y);

/* The same into a temporary of the folding's dtype. */
tl_status tl_fold(tl_context *ctx, const tl_folding *folding, tl_fold_op op,
                  const tl_tensor *centre, tl_tensor **y);

/* Runs one of tl_reduce_kernels' last steps on one or two folds. */
void tl_finish_fold(tl_context *ctx, tl_map_kernel *kernel, tl_quotient quotient,
                    const tl_tensor *first, const tl_tensor *second, const tl_tensor *y);

/* The centre is the mean, but for rounding. The sum of the offsets from it says how far off it is,
 * so that a variance loses nothing to a large mean. The centre of equal elements is exact. */
typedef struct tl_moments {
    tl_tensor *centre, *offsets, *squares;
} tl_moments;

tl_status tl_fold_moments(tl_context *ctx, const tl_folding *folding, tl_moments *moments);

#endif
