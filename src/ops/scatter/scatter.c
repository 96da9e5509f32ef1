/* The scatters along an axis: of elements (scatter, scatter-add and scatter-reduce) and of slices
 * (index-copy and index-add). */
#include "ops/scatter/scatter.h"

#include "ops/scatter/run.h"
#include "tape/record.h"
#include "tensor/view.h"

static tl_combine combine_of(tl_reduce_op op) {
    static const tl_combine combines[] = {[0] = TL_COMBINE_REPLACE,
                                          [TL_REDUCE_SUM] = TL_COMBINE_ADD,
                                          [TL_REDUCE_PRODUCT] = TL_COMBINE_MULTIPLY,
                                          [TL_REDUCE_MEAN] = TL_COMBINE_ADD,
                                          [TL_REDUCE_MIN] = TL_COMBINE_MIN,
                                          [TL_REDUCE_MAX] = TL_COMBINE_MAX};
    return combines[op];
}

/* Each of these two checks the shapes, and sets the job's source and its unchecked indices. */
static tl_status take_slices(tl_context *ctx, const tl_tensor *x, const tl_tensor *indices,
                             const tl_tensor *source, tl_scatter_job *job) {
    TL_TRY(tl_check_rank(ctx, "indices", indices, 0, 1));
    tl_tensor expected = tl_at_least_1d(x);
    expected.shape[job->axis] = tl_count(indices);
    job->source = tl_at_least_1d(source);
    TL_REQUIRE(ctx, tl_has_shape(&job->source, expected.shape, expected.rank), TL_ERR_SHAPE,
               "source has shape %s, expected %s: one slice of x for each index",
               tl_shape_of(source).text, tl_shape_of(&expected).text);
    job->indices = *indices;
    return TL_OK;
}

static tl_status take_elements(tl_context *ctx, const tl_tensor *x, const tl_tensor *indices,
                               const tl_tensor *source, tl_scatter_job *job) {
    TL_TRY(tl_covered_part(ctx, "x", x, indices, tl_only_axis(job->axis), &job->to));
    job->indices = tl_at_least_1d(indices);
    if (job->combine == TL_COMBINE_REPLACE && source->rank == 0) {
        job->source = tl_broadcast_to(source, job->indices.shape, job->indices.rank);
        return TL_OK;
    }
    return tl_covered_part(ctx, "source", source, indices, 0, &job->source);
}

static tl_status scatter(tl_context *ctx, tl_scattering how, const tl_tensor *x,
                         const tl_tensor *indices, const tl_tensor *source, tl_tensor **result) {
    tl_scatter_job job = {combine_of(how.op), .excludes_self = !how.include_self,
                          .averages = how.op == TL_REDUCE_MEAN};
    TL_TRY(tl_check_indexing(ctx, x, how.axis, indices, &job.axis));
    TL_TRY(tl_check_dtype(ctx, "x", x->dtype, job.averages ? TL_NUMBERS : TL_ALL_DTYPES));
    TL_TRY(tl_check_matching(ctx, "source", source, x));
    TL_TRY((how.by_slice ? take_slices : take_elements)(ctx, x, indices, source, &job));
    tl_tensor checked;
    TL_TRY(tl_check_any_indices(ctx, &job.indices, x->rank > 0 ? x->shape[job.axis] : 1, &checked));
    job.indices = how.by_slice ? tl_spread_along(&checked, job.axis, &job.source) : checked;
    TL_TRY(tl_scatter_result(ctx, x, result, &job));
    TL_TRY(tl_covered_part(ctx, "result", job.y, &job.indices, tl_only_axis(job.axis), &job.to));
    return tl_run_scatter(ctx, &job);
}

static tl_status scatter_reduce(tl_context *ctx, tl_scattering how, const tl_tensor *x,
                                const tl_tensor *indices, const tl_tensor *source,
                                tl_tensor **result) {
    TL_REQUIRE(ctx, how.op >= TL_REDUCE_SUM && how.op <= TL_REDUCE_MAX, TL_ERR_ARGUMENT,
               "op is %" PRIu32 ", expected TL_REDUCE_SUM, PRODUCT, MEAN, MIN or MAX", how.op);
    return scatter(ctx, how, x, indices, source, result);
}

static tl_status recorded(tl_context *ctx, const char *name, tl_scattering how, const tl_tensor *x,
                          const tl_tensor *indices, const tl_tensor *source, tl_tensor **result) {
    return TL_RECORDED(ctx, name, scatter(ctx, how, x, indices, source, result), TL_RULE_SCATTER,
                       TL_INPUTS(x, indices, source), TL_RESULTS(result), TL_ATTRIBUTES(how));
}

tl_status tl_scatter(tl_context *ctx, const tl_tensor *x, int32_t axis, const tl_tensor *indices,
                     const tl_tensor *source, tl_tensor **result) {
    const tl_scattering how = {axis, .include_self = true};
    return recorded(ctx, "scatter", how, x, indices, source, result);
}

tl_status tl_scatter_add(tl_context *ctx, const tl_tensor *x, int32_t axis,
                         const tl_tensor *indices, const tl_tensor *source, tl_tensor **result) {
    const tl_scattering how = {axis, TL_REDUCE_SUM, .include_self = true};
    return recorded(ctx, "scatter_add", how, x, indices, source, result);
}

tl_status tl_scatter_reduce(tl_context *ctx, tl_reduce_op op, const tl_tensor *x, int32_t axis,
                            const tl_tensor *indices, const tl_tensor *source, bool include_self,
                            tl_tensor **result) {
    const tl_scattering how = {axis, op, .include_self = include_self};
    return TL_RECORDED(ctx, "scatter_reduce", scatter_reduce(ctx, how, x, indices, source, result),
                       TL_RULE_SCATTER, TL_INPUTS(x, indices, source), TL_RESULTS(result),
                       TL_ATTRIBUTES(how));
}

tl_status tl_index_copy(tl_context *ctx, const tl_tensor *x, int32_t axis, const tl_tensor *indices,
                        const tl_tensor *source, tl_tensor **result) {
    const tl_scattering how = {axis, .include_self = true, .by_slice = true};
    return recorded(ctx, "index_copy", how, x, indices, source, result);
}

tl_status tl_index_add(tl_context *ctx, const tl_tensor *x, int32_t axis, const tl_tensor *indices,
                       const tl_tensor *source, tl_tensor **result) {
    const tl_scattering how = {axis, TL_REDUCE_SUM, .include_self = true, .by_slice = true};
    return recorded(ctx, "index_add", how, x, indices, source, result);
}

tl_status tl_op_index_add(tl_context *ctx, const tl_tensor *x, int32_t axis,
                          const tl_tensor *indices, const tl_tensor *source, tl_tensor **result) {
    const tl_scattering how = {axis, TL_REDUCE_SUM, .include_self = true, .by_slice = true};
    return TL_NESTED(ctx, "index_add", scatter(ctx, how, x, indices, source, result));
}
