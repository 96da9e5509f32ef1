/* Finding whether any of a set of tensors overlap, in O(n log n). */
#ifndef TL_TENSOR_OVERLAP_H
#define TL_TENSOR_OVERLAP_H

#include "tensor/tensor.h"

typedef struct tl_use {
    const tl_tensor *tensor;
    bool is_written;
} tl_use;

/* Whether a tensor that is written may overlap any other, in the sense of tl_may_overlap. */
tl_status tl_find_overlap(tl_context *ctx, const tl_use *uses, size_t count, bool *overlaps);

#endif
