/* What other operations and the backward rules use of the scatters. */
#ifndef TL_OPS_SCATTER_SCATTER_H
#define TL_OPS_SCATTER_SCATTER_H

#include "tenlane/index.h"

/* What each scatter along an axis records. `op` is zero for one that overwrites. */
typedef struct tl_scattering {
    int32_t axis;
    tl_reduce_op op;
    bool include_self;
    bool by_slice; /* it has one index for each position along the axis */
} tl_scattering;

/* See TL_NESTED in core/call.h. */
tl_status tl_op_index_add(tl_context *ctx, const tl_tensor *x, int32_t axis,
                          const tl_tensor *indices, const tl_tensor *source, tl_tensor **result);

#endif
