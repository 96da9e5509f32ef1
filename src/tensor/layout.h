/* Strides: laying a tensor out, recognising a layout, and finding overlap. */
#ifndef TL_TENSOR_LAYOUT_H
#define TL_TENSOR_LAYOUT_H

#include "tensor/types.h"

/* Gives `x` dense strides: in a layout, or in the axis order of `like`, which has its rank. */
void tl_set_layout(tl_tensor *x, tl_layout layout);
void tl_set_layout_like(tl_tensor *x, const tl_tensor *like);

bool tl_has_layout(const tl_tensor *x, tl_layout layout);

/* The axes of `x` from the innermost in memory to the outermost. */
void tl_memory_order(const tl_tensor *x, size_t order[TL_MAX_RANK]);

/* The layout that an image operation's new result inherits from its input `x`: NHWC (channels-last)
 * or NCHW (row-major). */
tl_layout tl_image_layout(const tl_tensor *x);

/* Whether two tensors may share a byte. It compares address ranges, so it is also true for tensors
 * that only interleave. */
bool tl_may_overlap(const tl_tensor *a, const tl_tensor *b);

/* Whether two tensors have one shape, and the same strides on the axes longer than 1. */
static inline bool tl_same_shape_and_strides(const tl_tensor *a, const tl_tensor *b) {
    bool same = a->rank == b->rank;
    for (size_t axis = 0; same && axis < a->rank; axis++) {
        same = a->shape[axis] == b->shape[axis] &&
               (a->shape[axis] == 1 || a->strides[axis] == b->strides[axis]);
    }
    return same;
}

/* Whether two tensors are the same elements in the same order, even through two mappings of a
 * file. */
bool tl_is_same_view(const tl_tensor *a, const tl_tensor *b);

/* Whether two indices of `x` may address the same element. */
bool tl_may_overlap_itself(const tl_tensor *x);

#endif
