/* Scatter-add. In place it writes only the indexed elements, whatever the dtype and the overlap, so
 * processes can update different rows of one shared table concurrently. */
#include "ops/basic/scatter.h"

#include "kernels/movement/move.h"
#include "kernels/movement/scatter.h"
#include "ops/basic/index.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/rows.h"
#include "tensor/view.h"

/* `to[indices[i]] += source[i]` along `axis`. On the other axes, all three have the same shape. */
typedef struct scatter_job {
    size_t axis;
    tl_tensor to;
    const tl_tensor *indices, *source;
} scatter_job;

/* `to` and `source` have a compute dtype. This needs no buffers, so it cannot fail. */
static tl_status add(tl_context *ctx, const scatter_job *job) {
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

/* Gathers the indexed elements into `*gathered`, in the shape of the indices. `slots` maps each
 * index to the position of its first occurrence, so that repeated indices accumulate in one
 * place. */
static tl_status gather_indexed(tl_context *ctx, const scatter_job *job, const tl_tensor **gathered,
                                tl_tensor *slots) {
    const tl_tensor *indices = job->indices;
    tl_tensor distinct = tl_distinct_indices(indices), *elements, *firsts;
    tl_choices choices = tl_choices_along(&job->to, job->axis);
    TL_TRY(tl_temporary(ctx, job->to.dtype, indices->shape, indices->rank, &elements));
    TL_TRY(tl_gather_elements(ctx, &job->to, tl_only_axis(job->axis), indices, choices, elements));
    TL_TRY(tl_temporary(ctx, TL_I64, distinct.shape, distinct.rank, &firsts));
    *gathered = elements;
    *slots = tl_broadcast_to(firsts, indices->shape, indices->rank);
    tl_row_job rows = {
        .kernel = tl_first_occurrence_rows,
        .parameters = &choices.last,
        .element_cycles = 10,
        .scratch_bytes = tl_first_occurrence_scratch((size_t)distinct.shape[job->axis]),
        .axes = tl_only_axis(job->axis),
        .operands = {{&distinct, TL_KEEP_STRIDES, TL_READ}, {firsts, TL_KEEP_STRIDES, TL_WRITE}},
    };
    return tl_for_each_row(ctx, &rows);
}

/* For a dtype narrower than its compute dtype. The sums are accumulated in a widened copy, of
 * either the whole axis or the indexed elements, whichever is smaller. They are rounded once, and
 * only the indexed elements are written back. */
static tl_status add_in_wide_copy(tl_context *ctx, const scatter_job *job) {
    const tl_tensor *values = &job->to;
    tl_tensor slots = *job->indices;
    if (job->indices->shape[job->axis] < job->to.shape[job->axis]) {
        TL_TRY(gather_indexed(ctx, job, &values, &slots));
    }
    TL_TRY(tl_snapshot(ctx, &values, job->source->dtype, TL_LAYOUT_ANY));
    TL_TRY(add(ctx, &(scatter_job){job->axis, *values, &slots, job->source}));
    TL_TRY(tl_snapshot(ctx, &values, job->to.dtype, TL_LAYOUT_ANY));
    tl_row_job rows = {
        .kernel = tl_put_rows,
        .parameters = &(tl_put_parameters){tl_element_size(values->dtype),
                                           tl_choices_along(&job->to, job->axis).last,
                                           tl_choices_along(values, job->axis).last},
        .element_cycles = 2,
        .axes = tl_only_axis(job->axis),
        .operands = {{job->indices, TL_KEEP_STRIDES, TL_READ},
                     {&slots, TL_KEEP_STRIDES, TL_READ},
                     {values, TL_KEEP_STRIDES, TL_READ},
                     {&job->to, TL_KEEP_STRIDES, TL_READ_WRITE}},
    };
    return tl_for_each_row(ctx, &rows);
}

static tl_status scatter_add(tl_context *ctx, const tl_tensor *x, int32_t given_axis,
                             const tl_tensor *indices, const tl_tensor *source,
                             tl_tensor **result) {
    tl_tensor part, checked, *y;
    scatter_job job = {.indices = &checked, .source = &part};
    TL_TRY(tl_check_indexing(ctx, x, given_axis, indices, &job.axis));
    TL_TRY(tl_check_matching(ctx, "source", source, x));
    TL_TRY(tl_covered_part(ctx, "x", x, indices, tl_only_axis(job.axis), &job.to));
    TL_TRY(tl_covered_part(ctx, "source", source, indices, 0, &part));
    TL_TRY(tl_check_indices(ctx, indices, job.to.shape[job.axis], &checked));
    checked = tl_at_least_1d(&checked);

    tl_dtype dtype = tl_compute_dtype(x->dtype);
    bool in_place = result != NULL && *result != NULL && tl_is_same_view(x, *result);
    if (in_place) {
        y = *result;
        TL_TRY(tl_check_destination(ctx, "result", y, TL_ALL_DTYPES));
    } else {
        tl_result_spec spec = {x->dtype, x->shape, x->rank, x, .work_dtype = dtype};
        TL_TRY(tl_result(ctx, result, &spec, &y));
    }
    if (tl_may_overlap(job.indices, y)) {
        TL_TRY(tl_snapshot(ctx, &job.indices, TL_I64, TL_LAYOUT_ANY));
    }
    if (part.dtype != dtype || tl_may_overlap(&part, y)) {
        TL_TRY(tl_snapshot(ctx, &job.source, dtype, TL_LAYOUT_ROW_MAJOR));
    }
    TL_TRY(tl_covered_part(ctx, "result", y, indices, tl_only_axis(job.axis), &job.to));
    if (!in_place) {
        tl_copy_elements(ctx, x, y);
    }
    if (tl_count(job.indices) == 0) {
        return TL_OK;
    }
    return y->dtype == dtype ? add(ctx, &job) : add_in_wide_copy(ctx, &job);
}

tl_status tl_scatter_add(tl_context *ctx, const tl_tensor *x, int32_t axis,
                         const tl_tensor *indices, const tl_tensor *source, tl_tensor **result) {
    return TL_CALL(ctx, "scatter_add", scatter_add(ctx, x, axis, indices, source, result));
}

tl_status tl_op_scatter_add(tl_context *ctx, const tl_tensor *x, int32_t axis,
                            const tl_tensor *indices, const tl_tensor *source, tl_tensor **result) {
    return TL_NESTED(ctx, "scatter_add", scatter_add(ctx, x, axis, indices, source, result));
}
