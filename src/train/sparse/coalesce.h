/* Coalescing the terms of a sparse gradient. */
#ifndef TL_TRAIN_SPARSE_COALESCE_H
#define TL_TRAIN_SPARSE_COALESCE_H

#include "tape/sparse.h"

/* Checks that the inputs `indices` and `rows` make one term. */
tl_status tl_check_sparse_term(tl_context *ctx, const tl_tensor *indices, const tl_tensor *rows);

/* tl_coalesce of all the terms, one or more, joined in their order: see TL_NESTED in core/call.h.
 * They have been checked, and their rows have one dtype and shape. */
tl_status tl_op_coalesce(tl_context *ctx, const tl_sparse_term *terms, tl_tensor **distinct,
                         tl_tensor **sums);

#endif
