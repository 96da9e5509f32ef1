/* Views for use inside a call. They check nothing and hold no reference. */
#ifndef TL_TENSOR_VIEW_H
#define TL_TENSOR_VIEW_H

#include "tensor/tensor.h"

/* `count` indices of `axis`, from `start`, `step` apart. The step may be negative. */
tl_tensor tl_sliced(const tl_tensor *x, size_t axis, int64_t start, int64_t count, int64_t step);
tl_tensor tl_selected(const tl_tensor *x, size_t axis, int64_t index);
tl_tensor tl_transposed(const tl_tensor *x, size_t axis_a, size_t axis_b);
tl_tensor tl_unsqueezed(const tl_tensor *x, size_t axis);
tl_tensor tl_broadcast_to(const tl_tensor *x, const int64_t *shape, size_t rank);

/* A view of `x` in another shape with as many elements. Returns false if that needs a copy. */
bool tl_reshaped(const tl_tensor *x, const int64_t *shape, size_t rank, tl_tensor *view);

/* A row-major tensor over plain memory, such as scratch. It has no storage. */
tl_tensor tl_over(const void *data, tl_dtype dtype, const int64_t *shape, size_t rank);

#endif
