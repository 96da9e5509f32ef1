/* Scatter-add for other operations to call: see TL_NESTED in core/call.h. */
#ifndef TL_OPS_BASIC_SCATTER_H
#define TL_OPS_BASIC_SCATTER_H

#include "tenlane/index.h"

tl_status tl_op_scatter_add(tl_context *ctx, const tl_tensor *x, int32_t axis,
                            const tl_tensor *indices, const tl_tensor *source, tl_tensor **result);

#endif
