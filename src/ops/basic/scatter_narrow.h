/* Scatter-add where the values are narrower than their compute dtype, or the indices are
 * narrow and many. */
#ifndef TL_OPS_BASIC_SCATTER_NARROW_H
#define TL_OPS_BASIC_SCATTER_NARROW_H

#include "tensor/tensor.h"

/* `to[indices[i]] += source[i]` along `axis`. On the other axes, all three have the same shape. */
typedef struct tl_scatter_job {
    size_t axis;
    tl_tensor to;
    const tl_tensor *indices, *source;
} tl_scatter_job;

/* There is at least one index. `to` is part of `y`, to which `x` is first copied unless it is NULL.
 * It can fail only before it writes. */
tl_status tl_scatter_add_narrow(tl_context *ctx, const tl_scatter_job *scatter, const tl_tensor *x,
                                const tl_tensor *y);

#endif
