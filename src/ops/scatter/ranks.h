/* Numbering the distinct values of a list of indices. */
#ifndef TL_OPS_SCATTER_RANKS_H
#define TL_OPS_SCATTER_RANKS_H

#include "tensor/tensor.h"

/* `list` is the call's own: contiguous, i64 and of rank 1. This sets `*largest` to its largest
 * element, or -1, and fails with TL_ERR_INDEX if one is negative. */
tl_status tl_find_largest_index(tl_context *ctx, const tl_tensor *list, int64_t *largest);

/* Replaces each index of such a list by its rank among the distinct ones, and sets `*distinct` to
 * those in ascending order, in scratch. The cost follows the length, and not the largest index. */
tl_status tl_rank_indices(tl_context *ctx, const tl_tensor *list, tl_tensor *distinct);

#endif
