/* Copying elements between any strides and dtypes. These cannot fail, and the source and the
 * destination must not overlap. */
#ifndef TL_TENSOR_COPY_H
#define TL_TENSOR_COPY_H

#include "tensor/tensor.h"

/* Copies `src`, broadcast and cast, to `dst`, on the context's threads. */
void tl_copy_elements(tl_context *ctx, const tl_tensor *src, const tl_tensor *dst);

/* Sets every element of `dst` to `value`, cast, on the context's threads. */
void tl_fill_elements(tl_context *ctx, double value, const tl_tensor *dst);

/* Copies and casts `count` evenly spaced elements on the calling thread, so tasks can use it.
 * Strides are in bytes. */
void tl_copy_run(tl_isa isa, size_t count, const void *from, tl_dtype from_dtype,
                 int64_t from_stride, void *to, tl_dtype to_dtype, int64_t to_stride);

#endif
