/* Kernels that move elements: casts between dtypes, and strided copies. */
#ifndef TL_KERNELS_MOVEMENT_COPY_H
#define TL_KERNELS_MOVEMENT_COPY_H

#include "kernels/family.h"

/* Casts `count` contiguous elements by the rules of tl_copy. The buffers do not overlap. */
typedef void tl_cast_kernel(size_t count, const void *from, void *to);

typedef struct tl_copy_kernels {
    tl_cast_kernel *cast[TL_DTYPE_END][TL_DTYPE_END]; /* [from][to] */

    /* Copies `count` elements of `size` bytes. Strides are in bytes, and `from`'s may be zero. */
    void (*strided)(size_t count, size_t size, const void *from, int64_t from_stride, void *to,
                    int64_t to_stride);

    /* Copies `count` runs of `words` times four bytes, which are too short to repay a call each. */
    void (*short_runs)(size_t count, size_t words, const void *from, int64_t from_stride, void *to,
                       int64_t to_stride);
} tl_copy_kernels;

TL_FAMILY_BY_ISA(tl_copy_kernels)

#endif
