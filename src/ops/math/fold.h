/* A fold reduces a tensor along any axes with one associative operation (tl_fold_op). The public
 * reductions and group norm are built from folds. */
#ifndef TL_OPS_MATH_FOLD_H
#define TL_OPS_MATH_FOLD_H

#include "kernels/reduce/fold.h"
#include "kernels/reduce/reduce.h"
#include "tensor/rows.h"

typedef struct tl_folding {
    const tl_tensor *x;
    tl_axes axes;
    tl_dtype dtype;          /* to compute in: f32, f64, i32 or i64 */
    const tl_tensor *scales; /* NULL, or for a bf16 `x`, an f32 factor for each row */
} tl_folding;

/* Folds into `y`, of any dtype. `centre` is the per-row value that some folds subtract or search
 * for, and may be NULL. Both have the shape of `x` with size 1 along the axes. The order of the
 * arithmetic depends on the shape of `x` alone. A failure leaves `y` untouched. */
tl_status tl_fold_into(tl_context *ctx, const tl_folding *folding, tl_fold_op op,
                       const tl_tensor *centre, const tl_tensor *y);

/* The same into a temporary of the folding's dtype. */
tl_status tl_fold(tl_context *ctx, const tl_folding *folding, tl_fold_op op,
                  const tl_tensor *centre, tl_tensor **y);

/* Runs a finishing kernel of tl_reduce_kernels, such as the division of a mean, on the results of
 * one or two folds. */
void tl_finish_fold(tl_context *ctx, tl_map_kernel *kernel, tl_quotient quotient,
                    const tl_tensor *first, const tl_tensor *second, const tl_tensor *y);

/* Computes `y` from the rows of `folding`. It may write `y` and then fail. */
typedef tl_status tl_fold_block_fn(tl_context *ctx, const tl_folding *folding, tl_tensor *y,
                                   const void *job);

/* Runs `compute` on blocks of up to `max_rows` rows, each in a frame of its own, which bounds the
 * temporaries that it keeps for each row. `y` has the shape of `x` outside the axes. Unless it is
 * new, it is written through a buffer of its dtype, so that a failure leaves it untouched. */
tl_status tl_fold_in_blocks(tl_context *ctx, const tl_folding *folding, int64_t max_rows,
                            tl_fold_block_fn *compute, const void *job, tl_tensor *y,
                            bool y_is_new);

/* The rows of a narrow tensor that are reduced at once, by an operation with several passes. */
enum { TL_FOLD_BLOCK_ROWS = 1 << 14 };

/* The terms of the corrected two-pass variance. `centre` is the rounded mean, which is exact for a
 * constant row. `offsets` and `squares` are the sums of `x - centre` and of its square. The first
 * corrects for the rounding, so that a large mean costs the variance no precision. */
typedef struct tl_moments {
    tl_tensor *centre, *offsets, *squares;
} tl_moments;

tl_status tl_fold_moments(tl_context *ctx, const tl_folding *folding, tl_moments *moments);

#endif
