/* Scatter-add. In place it writes only the indexed elements, whatever the dtype and the overlap, so
 * processes can update different rows of one shared table concurrently. */
#include "ops/basic/scatter.h"

#include "kernels/movement/scatter.h"
#include "ops/basic/index.h"
#include "ops/basic/scatter_narrow.h"
#include "tape/record.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/rows.h"
#include "tensor/view.h"

/* `to` and `source` have a compute dtype, and the indices are i64. This needs no buffers, so it
 * cannot fail. */
static tl_status add(tl_context *ctx, const tl_scatter_job *job) {
    const tl_scatter_kernels *kernels = tl_scatter_kernels_for(ctx->isa, job->to.dtype);
    tl_row_job rows = {
        .kernel = tl_is_float(job->to.dtype) ? kernels->add : kernels->add_integers,
        .parameters = &(uint64_t){tl_choices_along(&job->to, job->axis).last},
        .element_cycles = 3,
        .axes = tl_only_axis(job->axis),
        .operands = {{job->source, TL_KEEP_STRIDES, TL_READ},
                     {job->indices, TL_KEEP_STRIDES, TL_READ},
                     {&job->to, TL_KEEP_STRIDES, TL_READ_WRITE}},
    };
    return tl_for_each_row(ctx, &rows);
}

static tl_status scatter_add(tl_context *ctx, const tl_tensor *x, int32_t given_axis,
                             const tl_tensor *indices, const tl_tensor *source,
                             tl_tensor **result) {
    tl_tensor part, checked, *y;
    tl_scatter_job job = {.indices = &checked, .source = &part};
    TL_TRY(tl_check_indexing(ctx, x, given_axis, indices, &job.axis));
    TL_TRY(tl_check_matching(ctx, "source", source, x));
    TL_TRY(tl_covered_part(ctx, "x", x, indices, tl_only_axis(job.axis), &job.to));
    TL_TRY(tl_covered_part(ctx, "source", source, indices, 0, &part));
    TL_TRY(tl_check_any_indices(ctx, indices, job.to.shape[job.axis], &checked));
    checked = tl_at_least_1d(&checked);

    bool in_place = result != NULL && *result != NULL && tl_is_same_view(x, *result);
    if (in_place) {
        y = *result;
        TL_TRY(tl_check_destination(ctx, "result", y, TL_ALL_DTYPES));
    } else {
        tl_result_spec spec = {x->dtype, x->shape, x->rank, .like = x};
        TL_TRY(tl_result(ctx, result, &spec, &y));
    }
    if (tl_may_overlap(job.indices, y)) {
        TL_TRY(tl_snapshot(ctx, &job.indices, checked.dtype, TL_LAYOUT_ANY));
    }
    if (tl_may_overlap(&part, y)) {
        TL_TRY(tl_snapshot(ctx, &job.source, part.dtype, TL_LAYOUT_ROW_MAJOR));
    }
    TL_TRY(tl_covered_part(ctx, "result", y, indices, tl_only_axis(job.axis), &job.to));
    if (tl_count(job.indices) != 0 && (tl_is_narrow(y->dtype) || checked.dtype != TL_I64)) {
        return tl_scatter_add_narrow(ctx, &job, in_place ? NULL : x, y);
    }
    if (!in_place) {
        tl_copy_elements(ctx, x, y);
    }
    if (tl_count(job.indices) == 0) {
        return TL_OK;
    }
    return add(ctx, &job);
}

tl_status tl_scatter_add(tl_context *ctx, const tl_tensor *x, int32_t axis,
                         const tl_tensor *indices, const tl_tensor *source, tl_tensor **result) {
    return TL_RECORDED(ctx, "scatter_add", scatter_add(ctx, x, axis, indices, source, result),
                       TL_RULE_SCATTER_ADD, TL_INPUTS(x, indices, source), TL_RESULTS(result),
                       TL_ATTRIBUTES(axis));
}

tl_status tl_op_scatter_add(tl_context *ctx, const tl_tensor *x, int32_t axis,
                            const tl_tensor *indices, const tl_tensor *source, tl_tensor **result) {
    return TL_NESTED(ctx, "scatter_add", scatter_add(ctx, x, axis, indices, source, result));
}
