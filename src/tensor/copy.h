/* Copying elements between any strides and dtypes. These cannot fail, and the source and the
 * destination must not overlap. */
#ifndef TL_TENSOR_COPY_H
#define TL_TENSOR_COPY_H

#include "kernels/rows.h"
#include "tensor/tensor.h"

/* Copies `src`, broadcast and cast, to `dst`, on the context's threads. */
void tl_copy_elements(tl_context *ctx, const tl_tensor *src, const tl_tensor *dst);

/* Sets every element of `dst` to `value`, cast, on the context's threads. */
void tl_fill_elements(tl_context *ctx, double value, const tl_tensor *dst);

/* Copies and casts `count` evenly spaced elements on the calling thread, so tasks can use it.
 * Strides are in bytes. */
void tl_copy_run(tl_isa isa, size_t count, const void *from, tl_dtype from_dtype,
                 int64_t from_stride, void *to, tl_dtype to_dtype, int64_t to_stride);

/* For rows shorter than this, a kernel call for each costs more than the work on it. */
enum { TL_SHORT_ROW = 16 };

typedef struct tl_copy_side {
    tl_row_operand at;
    tl_dtype dtype;
} tl_copy_side;

/* Copies and casts a small matrix of `count` rows of `length` elements, on the calling thread. */
void tl_copy_block(tl_isa isa, size_t count, size_t length, tl_copy_side from, tl_copy_side to);

#endif
