/* The true elements of a mask, as a bitmap. An operation sizes its result and fills it from this
 * private copy, so the two agree even if another process changes the mask. */
#ifndef TL_OPS_SELECT_BITMAP_H
#define TL_OPS_SELECT_BITMAP_H

#include "ops/select/traverse.h"
#include "tensor/result.h"

/* Sets `*bitmap` to a temporary with the bits of `mask`, which has any dtype, in row-major order.
 * Also calls tl_result, with the first size of `spec.shape` replaced by the number of set bits. */
tl_status tl_bitmap_and_result(tl_context *ctx, const tl_tensor *mask, tl_result_spec spec,
                               tl_tensor **result, tl_tensor **y, tl_tensor **bitmap);

/* The true elements of the piece of a mask that begins at `start`. */
typedef struct tl_selection {
    int64_t start;
    int64_t earlier;                     /* true elements, in all the pieces before it */
    size_t count;                        /* at least one */
    uint16_t positions[TL_PIECE_LENGTH]; /* within the piece, ascending */
} tl_selection;

typedef void tl_selection_fn(const void *job, const tl_selection *selection);

/* Calls `visit` for each piece that has a true element, on the context's threads. */
void tl_for_each_selection(tl_context *ctx, const tl_tensor *bitmap, tl_selection_fn *visit,
                           const void *job);

#endif
