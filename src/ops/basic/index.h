/* Index checks and the gather loop, shared by gather, scatter and nearest-neighbour resizing. */
#ifndef TL_OPS_BASIC_INDEX_H
#define TL_OPS_BASIC_INDEX_H

#include "tensor/axes.h"

/* The axis that indices select from: its stride in elements, and its last valid index. */
typedef struct tl_choices {
    int64_t stride;
    uint64_t last;
} tl_choices;

tl_choices tl_choices_along(const tl_tensor *x, size_t axis);

tl_tensor tl_at_least_1d(const tl_tensor *x);

/* `x` with its broadcast (stride 0) axes collapsed to size 1. */
tl_tensor tl_without_repeats(const tl_tensor *x);

/* `list`, of rank 0 or 1, laid along `axis` of `like` and broadcast to its shape. */
tl_tensor tl_spread_along(const tl_tensor *list, size_t axis, const tl_tensor *like);

/* Checks the two inputs, and resolves the axis. */
tl_status tl_check_indexing(tl_context *ctx, const tl_tensor *x, int32_t given_axis,
                            const tl_tensor *indices, size_t *axis);

/* Sets `*part` to the slice of `x` that has the shape of `indices`, except that the axes in `whole`
 * keep their size. As in PyTorch, a scalar counts as one element along one axis. */
tl_status tl_covered_part(tl_context *ctx, const char *name, const tl_tensor *x,
                          const tl_tensor *indices, tl_axes whole, tl_tensor *part);

/* Sets `*checked` to `indices` as i64, after checking that each is from 0 to `size - 1`. Broadcast
 * axes stay broadcast. If another process changes the indices afterwards, the kernels still stay in
 * bounds: see tl_index_at. */
tl_status tl_check_indices(tl_context *ctx, const tl_tensor *indices, int64_t size,
                           tl_tensor *checked);

/* The same for a caller that takes any integer dtype: many narrow indices keep theirs. */
tl_status tl_check_any_indices(tl_context *ctx, const tl_tensor *indices, int64_t size,
                               tl_tensor *checked);

/* Sets each element of `y` to an element of `x`, which has the same rank: the one at the same
 * position on the axes outside `axes`, at 0 on `axes`, and then `index * choices.stride` further.
 * The indices are integers, and broadcast to `y`. */
tl_status tl_gather_elements(tl_context *ctx, const tl_tensor *x, tl_axes axes,
                             const tl_tensor *indices, tl_choices choices, const tl_tensor *y);

#endif
