/* New contiguous tensors of constants, ranges and identity matrices. */
#ifndef TENLANE_CREATE_H
#define TENLANE_CREATE_H

#include "tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

/** Creates a tensor with `value` in every element, by the rules of `tl_fill`. */
tl_status tl_tensor_full(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                         double value, tl_tensor **out);

/** Creates a tensor with `value` in every element, by the rules of `tl_fill_int`. */
tl_status tl_tensor_full_int(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank,
                             int64_t value, tl_tensor **out);

/**
 * `torch.arange`: creates the vector of `start + i * step`, with `ceil((stop - start) / step)`
 * elements. `step` must lead from `start` towards `stop`. Every element must be in the dtype's
 * range, and for an integer dtype all three must be whole numbers.
 */
tl_status tl_tensor_arange(tl_context *ctx, tl_dtype dtype, double start, double stop, double step,
                           tl_tensor **out);

/** As `tl_tensor_arange`, and exact over the whole range of i64. */
tl_status tl_tensor_arange_int(tl_context *ctx, tl_dtype dtype, int64_t start, int64_t stop,
                               int64_t step, tl_tensor **out);

/** `torch.eye`: a `[rows, columns]` matrix with ones on its diagonal and zeros elsewhere. */
tl_status tl_tensor_identity(tl_context *ctx, tl_dtype dtype, int64_t rows, int64_t columns,
                             tl_tensor **out);

#ifdef __cplusplus
}
#endif

#endif
