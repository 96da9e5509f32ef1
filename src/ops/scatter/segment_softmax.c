/* Softmax within segments. The maxima and the sums are scattered into a table with one slice for
 * each segment, and gathered from there, so the segments need not be sorted. */
#include "ops/scatter/segment_softmax.h"

#include "kernels/pointwise/elementwise.h"
#include "ops/scatter/ranks.h"
#include "ops/scatter/run.h"
#include "tape/record.h"
#include "tenlane/index.h"
#include "tensor/map.h"

/* Segments whose numbers reach past this multiple of their list's length are renumbered, so that
 * the table is never much larger than `x`. */
enum { MAX_SPARSENESS = 2 };

/* Sets `*list` to a private copy of the segments, each below `*count`. */
static tl_status number_segments(tl_context *ctx, const tl_tensor *segments, tl_tensor **list,
                                 int64_t *count) {
    const int64_t length = tl_count(segments);
    int64_t largest;
    TL_TRY(tl_temporary(ctx, TL_I64, &length, 1, list));
    tl_copy_elements(ctx, segments, *list);
    TL_TRY(tl_find_largest_index(ctx, *list, &largest));
    if (largest < MAX_SPARSENESS * length) {
        *count = largest + 1;
        return TL_OK;
    }
    tl_tensor distinct;
    TL_TRY(tl_rank_indices(ctx, *list, &distinct));
    *count = distinct.shape[0];
    return TL_OK;
}

/* Sets each element of `totals` to the maximum or the sum of its segment of the job's source. */
static tl_status total_segments(tl_context *ctx, tl_scatter_job *job, const tl_tensor *totals) {
    tl_fill_elements(ctx, tl_identity_of(job->combine), &job->to);
    TL_TRY(tl_run_scatter(ctx, job));
    return tl_gather_elements(ctx, &job->to, tl_only_axis(job->axis), &job->indices,
                              tl_choices_along(&job->to, job->axis), totals);
}

/* `y = kernel(a)`, or `y = kernel(a, b)` unless `b` is NULL. */
static void map(tl_context *ctx, tl_kernel_pair kernel, const tl_tensor *y, const tl_tensor *a,
                const tl_tensor *b) {
    tl_map(ctx, &(tl_map_job){.kernel = kernel.floats,
                              .element_cycles = b != NULL ? 0.5 : 2,
                              .operand_count = b != NULL ? 3 : 2,
                              .operands = {{y, y->dtype, TL_WRITE},
                                           {a, y->dtype, TL_READ},
                                           {b, y->dtype, TL_READ}}});
}

/* `y` has the compute dtype. Nothing fails once it is being written. */
static tl_status normalize(tl_context *ctx, const tl_tensor *x, const tl_tensor *list,
                           tl_segmenting how, const tl_tensor *y) {
    tl_tensor shaped = *y, *table, *totals;
    shaped.shape[how.axis] = how.count;
    TL_TRY(tl_temporary(ctx, y->dtype, shaped.shape, shaped.rank, &table));
    TL_TRY(tl_temporary(ctx, y->dtype, y->shape, y->rank, &totals));
    if (x->dtype != y->dtype) {
        tl_copy_elements(ctx, x, y);
        x = y;
    }
    const tl_kernel_pair *binary = tl_binary_kernels_for(ctx->isa, y->dtype)->by_op;
    tl_scatter_job job = {TL_COMBINE_MAX, .axis = how.axis,
                          .to = *table,   .indices = tl_spread_along(list, how.axis, y),
                          .source = *x,   .y = table};
    TL_TRY(total_segments(ctx, &job, totals));
    map(ctx, binary[TL_BINARY_SUBTRACT], y, x, totals);
    map(ctx, tl_unary_kernels_for(ctx->isa, y->dtype)->by_op[TL_UNARY_EXP], y, y, NULL);
    job.combine = TL_COMBINE_ADD;
    job.source = *y;
    TL_TRY(total_segments(ctx, &job, totals));
    map(ctx, binary[TL_BINARY_DIVIDE], y, y, totals);
    return TL_OK;
}

static tl_status segment_softmax(tl_context *ctx, const tl_tensor *x, int32_t axis,
                                 const tl_tensor *segments, tl_segmenting *how,
                                 tl_tensor **result) {
    TL_TRY(tl_check_input(ctx, "x", x, TL_FLOATS));
    TL_TRY(tl_check_input(ctx, "segments", segments, TL_INTEGERS));
    TL_TRY(tl_check_rank(ctx, "x", x, 1, TL_MAX_RANK));
    TL_TRY(tl_resolve_axis(ctx, x->rank, axis, &how->axis));
    TL_TRY(tl_check_shape(ctx, "segments", segments, &x->shape[how->axis], 1));
    tl_tensor *list, *y;
    TL_TRY(number_segments(ctx, segments, &list, &how->count));
    TL_TRY(tl_keep(ctx, list));
    const tl_result_spec spec = {
        x->dtype,        x->shape, x->rank, .like = x, .work_dtype = tl_compute_dtype(x->dtype),
        .in_place = true};
    TL_TRY(tl_result(ctx, result, &spec, &y));
    return tl_count(y) != 0 ? normalize(ctx, x, list, *how, y) : TL_OK;
}

tl_status tl_segment_softmax(tl_context *ctx, const tl_tensor *x, int32_t axis,
                             const tl_tensor *segments, tl_tensor **result) {
    tl_segmenting how = {0};
    return TL_RECORDED(
        ctx, "segment_softmax", segment_softmax(ctx, x, axis, segments, &how, result),
        TL_RULE_SEGMENT_SOFTMAX, TL_INPUTS(x), TL_RESULTS(result), TL_ATTRIBUTES(how));
}
