/* Strides: laying a tensor out, recognising a layout, and finding overlap. */
#ifndef TL_TENSOR_LAYOUT_H
#define TL_TENSOR_LAYOUT_H

#include "tensor/types.h"

/* Gives `x` gapless strides: in a layout, or in the axis order of `like`, which has its rank. */
void tl_set_layout(tl_tensor *x, tl_layout layout);
void tl_set_layout_like(tl_tensor *x, const tl_tensor *like);

bool tl_has_layout(const tl_tensor *x, tl_layout layout);

/* The axes of `x` from the innermost in memory to the outermost. */
void tl_memory_order(const tl_tensor *x, size_t order[TL_MAX_RANK]);

/* The layout that an image operation's new result takes from its input `x`. */
tl_layout tl_image_layout(const tl_tensor *x);

/* Whether two tensors may have a byte in common. It can say yes when they only interleave. */
bool tl_may_overlap(const tl_tensor *a, const tl_tensor *b);

/* Whether two tensors have one shape, and the same strides on the axes longer than 1. */
static inline bool tl_lie_alike(const tl_tensor *a, const tl_tensor *b) {
    bool same = a->rank == b->rank;
    for (size_t axis = 0; same && axis < a->rank; axis++) {
        same = a->shape[axis] == b->shape[axis] &&
               (a->shape[axis] == 1 || a->strides[axis] == b->strides[axis]);
    }
    return same;
}

/* Whether two tensors are the same elements in the same order, if through two mappings of a file.
 */
bool tl_are_one_tensor(const tl_tensor *a, const tl_tensor *b);

/* Whether two positions of `x` may be one element. */
bool tl_may_overlap_itself(const tl_tensor *x);

#endif
