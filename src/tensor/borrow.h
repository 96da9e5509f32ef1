/* Tensors over memory that is the caller's. */
#ifndef TL_TENSOR_BORROW_H
#define TL_TENSOR_BORROW_H

#include "tensor/tensor.h"

/* The body of tl_tensor_borrow, which DLPack imports share. */
tl_status tl_borrow(tl_context *ctx, tl_dtype dtype, const int64_t *shape, size_t rank, void *data,
                    const tl_borrow_options *options, tl_tensor **out);

#endif
