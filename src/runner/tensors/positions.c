/* Turning indices into positions. */
#include "runner/tensors/positions.h"

#include "ops/basic/index.h"
#include "ops/scatter/put.h"

static tl_status zeroed_like(tl_context *ctx, tl_step *step, const tl_tensor *indices, size_t rank,
                             tl_tensor **zeros) {
    TL_TRY(tl_check_dtype(ctx, "indices", indices->dtype, TL_INTEGERS));
    TL_TRY(tl_temp_new(ctx, step, TL_I64, indices->shape, rank, zeros));
    memset((*zeros)->data, 0, tl_bytes(*zeros));
    return TL_OK;
}

tl_status tl_positions_along(tl_context *ctx, tl_step *step, const tl_tensor *indices, int64_t size,
                             tl_tensor *positions) {
    const tl_tensor distinct = tl_without_repeats(indices);
    tl_tensor *merged = NULL;
    TL_TRY(zeroed_like(ctx, step, &distinct, distinct.rank, &merged));
    *positions = tl_broadcast_to(merged, indices->shape, indices->rank);
    return tl_merge_indices(ctx, &distinct, size, merged);
}

tl_status tl_positions_of_tuples(tl_context *ctx, tl_step *step, const tl_tensor *indices,
                                 const tl_tensor *x, size_t first, tl_tensor *positions) {
    TL_TRY(tl_check_rank(ctx, "indices", indices, first + 1, TL_MAX_RANK));
    const size_t last = indices->rank - 1;
    TL_REQUIRE(ctx, first + (size_t)indices->shape[last] <= x->rank, TL_ERR_SHAPE,
               "indices %s has too many coordinates for data %s", tl_shape_of(indices).text,
               tl_shape_of(x).text);
    tl_tensor *merged = NULL;
    TL_TRY(zeroed_like(ctx, step, indices, last, &merged));
    for (int64_t i = 0; i < indices->shape[last]; i++) {
        const tl_tensor column = tl_selected(indices, last, i);
        TL_TRY(tl_merge_indices(ctx, &column, x->shape[first + (size_t)i], merged));
    }
    *positions = *merged;
    return TL_OK;
}
