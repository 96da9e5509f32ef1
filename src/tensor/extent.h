/* The range of addresses that a tensor spans, and whether those of a set meet. */
#ifndef TL_TENSOR_EXTENT_H
#define TL_TENSOR_EXTENT_H

#include "tensor/types.h"

typedef struct tl_extent {
    int64_t begin, end;
} tl_extent;

/* The range of bytes that `x` spans if it is not empty, relative to `origin`. */
static inline tl_extent tl_extent_of(const tl_tensor *x, const char *origin) {
    int64_t size = (int64_t)tl_element_size(x->dtype);
    int64_t first = (int64_t)((uintptr_t)x->data - (uintptr_t)origin);
    tl_extent bytes = {first, first + size};
    for (size_t axis = 0; axis < x->rank; axis++) {
        int64_t reach = (x->shape[axis] - 1) * x->strides[axis] * size;
        bytes.begin += tl_min_int(reach, 0);
        bytes.end += tl_max_int(reach, 0);
    }
    return bytes;
}

typedef struct tl_use {
    const tl_tensor *tensor;
    bool is_written;
} tl_use;

/* Whether a tensor that is written may overlap any other, in the sense of tl_may_overlap. It is a
 * sweep over their extents, in layout.c, and takes O(n log n). */
tl_status tl_find_overlap(tl_context *ctx, const tl_use *uses, size_t count, bool *overlaps);

#endif
