/* The shapes and layouts of volumes, which are `[N, C, D, H, W]` or lack N. */
#ifndef TL_OPS_VOLUME_VOLUME_H
#define TL_OPS_VOLUME_VOLUME_H

#include "ops/image/window.h"
#include "tensor/view.h"

/* The axis after TL_N and TL_C. A weight has its taps along the depth there. */
enum { TL_DEPTH = 2, TL_VOLUME_RANK = 5 };

static inline tl_tensor tl_as_volume(const tl_tensor *x) {
    return x->rank == TL_VOLUME_RANK ? *x : tl_unsqueezed(x, 0);
}

/* tl_result with this shape of rank 5, less N if `x` lacks that. `layout` is a new result's.
 * `*y` has rank 5. */
static inline tl_status tl_volume_result(tl_context *ctx, const tl_tensor *x, const int64_t *shape,
                                         tl_layout layout, tl_tensor **result, tl_tensor *y) {
    tl_tensor like, *made;
    TL_TRY(tl_describe(ctx, x->dtype, shape, TL_VOLUME_RANK, &like));
    tl_set_layout(&like, layout);
    like = x->rank == TL_VOLUME_RANK ? like : tl_selected(&like, TL_N, 0);
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){x->dtype, like.shape, like.rank, .like = &like},
                     &made));
    *y = tl_as_volume(made);
    return TL_OK;
}

#endif
