/* Sorting a list of indices, and numbering its distinct values. */
#ifndef TL_OPS_SCATTER_RANKS_H
#define TL_OPS_SCATTER_RANKS_H

#include "tensor/tensor.h"

typedef struct tl_sorted_index {
    int64_t index, position;
} tl_sorted_index;

/* A stable sort, into scratch, of `count` indices from 0 to `largest`. */
tl_status tl_sort_indices(tl_context *ctx, const int64_t *indices, size_t count, int64_t largest,
                          const tl_sorted_index **result);

/* `list` is the call's own: contiguous, i64 and of rank 1. This sets `*largest` to its largest
 * element, or -1, and fails with TL_ERR_INDEX if one is negative. */
tl_status tl_find_largest_index(tl_context *ctx, const tl_tensor *list, int64_t *largest);

/* Replaces each index of such a list by its rank among the distinct ones, and sets `*distinct` to
 * those in ascending order, in scratch. The cost follows the length, and not the largest index. */
tl_status tl_rank_indices(tl_context *ctx, const tl_tensor *list, tl_tensor *distinct);

#endif
