/* Coalescing: ranks the indices, and adds each row to the sum that has its index's rank. */
#include "train/sparse/coalesce.h"

#include "ops/scatter/ranks.h"
#include "ops/scatter/run.h"
#include "tenlane/sparse.h"
#include "tensor/result.h"
#include "tensor/view.h"

tl_status tl_check_sparse_term(tl_context *ctx, const tl_tensor *indices, const tl_tensor *rows) {
    TL_TRY(tl_check_input(ctx, "rows", rows, TL_FLOATS));
    TL_TRY(tl_check_input(ctx, "indices", indices, TL_INTEGERS));
    TL_TRY(tl_check_rank(ctx, "rows", rows, 1, TL_MAX_RANK));
    return tl_check_shape(ctx, "indices", indices, rows->shape, 1);
}

static tl_status join_indices(tl_context *ctx, const tl_sparse_term *terms, tl_tensor **list) {
    int64_t count = 0, start = 0;
    for (const tl_sparse_term *term = terms; term != NULL; term = term->next) {
        count += term->indices->shape[0];
    }
    TL_TRY(tl_temporary(ctx, TL_I64, &count, 1, list));
    for (const tl_sparse_term *term = terms; term != NULL; term = term->next) {
        const tl_tensor part = tl_sliced(*list, 0, start, term->indices->shape[0], 1);
        tl_copy_elements(ctx, term->indices, &part);
        start += part.shape[0];
    }
    return TL_OK;
}

static tl_status coalesce(tl_context *ctx, const tl_sparse_term *terms, tl_tensor **distinct,
                          tl_tensor **sums) {
    tl_tensor *ranks, found, shaped = *terms->rows, *indices, *y;
    TL_TRY(join_indices(ctx, terms, &ranks));
    TL_TRY(tl_rank_indices(ctx, ranks, &found));
    shaped.shape[0] = found.shape[0];
    TL_TRY(tl_result(ctx, distinct, &(tl_result_spec){TL_I64, found.shape, 1, .name = "distinct"},
                     &indices));
    TL_TRY(tl_result(
        ctx, sums, &(tl_result_spec){shaped.dtype, shaped.shape, shaped.rank, .name = "sums"}, &y));
    const tl_tensor zero = tl_over(&(double){0}, y->dtype, NULL, 0);
    tl_scatter_job job = {TL_COMBINE_ADD, .to = *y, .x = &zero, .y = y};
    int64_t start = 0;
    for (const tl_sparse_term *term = terms; term != NULL; term = term->next) {
        const tl_tensor part = tl_sliced(ranks, 0, start, term->indices->shape[0], 1);
        job.source = *term->rows;
        job.indices = tl_spread_along(&part, 0, term->rows);
        TL_TRY(tl_run_scatter(ctx, &job));
        job.x = NULL;
        start += part.shape[0];
    }
    tl_copy_elements(ctx, &found, indices);
    return TL_OK;
}

tl_status tl_op_coalesce(tl_context *ctx, const tl_sparse_term *terms, tl_tensor **distinct,
                         tl_tensor **sums) {
    return TL_NESTED(ctx, "coalesce", coalesce(ctx, terms, distinct, sums));
}

static tl_status coalesce_one(tl_context *ctx, const tl_tensor *indices, const tl_tensor *rows,
                              tl_tensor **distinct, tl_tensor **sums) {
    TL_TRY(tl_check_sparse_term(ctx, indices, rows));
    TL_TRY(tl_check_distinct(ctx, "distinct", distinct, "sums", sums));
    tl_tensor views[] = {*indices, *rows};
    return coalesce(ctx, &(tl_sparse_term){NULL, &views[0], &views[1]}, distinct, sums);
}

tl_status tl_coalesce(tl_context *ctx, const tl_tensor *indices, const tl_tensor *rows,
                      tl_tensor **distinct, tl_tensor **sums) {
    return TL_CALL(ctx, "coalesce", coalesce_one(ctx, indices, rows, distinct, sums));
}
