/* Index-put. Its indices and masks are merged into one private list of positions among the indexed
 * axes, which makes it a scatter of slices. */
#include "tenlane/index.h"

#include "kernels/pointwise/validate.h"
#include "ops/scatter/put.h"
#include "ops/scatter/run.h"
#include "tape/record.h"
#include "tensor/map.h"
#include "tensor/view.h"

#include <stdlib.h>

/* Indices into `size` positions: those of one axis, or those of all the axes of a mask. */
typedef struct index_list {
    const tl_tensor *indices;
    int64_t size;
} index_list;

/* The row-major positions at which `mask` is true. It is read once, so that the count stays right
 * if another process writes it. */
static tl_status positions_in_mask(tl_context *ctx, const tl_tensor *mask, const tl_tensor **out) {
    TL_TRY(tl_snapshot(ctx, &mask, TL_BOOL, TL_LAYOUT_ROW_MAJOR));
    const int64_t count = tl_count(mask);
    int64_t found = 0;
    for (int64_t i = 0; i < count; i++) {
        found += mask->data[i] != 0;
    }
    tl_tensor *positions;
    TL_TRY(tl_temporary(ctx, TL_I64, &found, 1, &positions));
    for (int64_t i = 0, next = 0; next < found; i++) {
        ((int64_t *)positions->data)[next] = i;
        next += mask->data[i] != 0;
    }
    *out = positions;
    return TL_OK;
}

/* Checks `given`, which indexes `x` from `*axis` on, and advances that. */
static tl_status read_index(tl_context *ctx, const tl_tensor *x, const tl_tensor *given,
                            size_t *axis, index_list *list) {
    TL_TRY(tl_check_input(ctx, "an index", given, TL_INTEGERS | TL_ONLY(TL_BOOL)));
    const bool is_mask = given->dtype == TL_BOOL;
    TL_TRY(is_mask ? tl_check_rank(ctx, "a mask", given, 1, TL_MAX_RANK) : TL_OK);
    const size_t axes = is_mask ? given->rank : 1;
    TL_REQUIRE(ctx, *axis + axes <= x->rank, TL_ERR_SHAPE, "too many indices for x of shape %s",
               tl_shape_of(x).text);
    const int64_t *sizes = x->shape + *axis;
    *list = (index_list){given, tl_shape_count(sizes, axes)};
    *axis += axes;
    if (is_mask) {
        TL_TRY(tl_check_shape(ctx, "a mask", given, sizes, axes));
        return positions_in_mask(ctx, given, &list->indices);
    }
    return TL_OK;
}

typedef struct merging {
    int64_t size;
    /* The lowest index that is out of range, and the highest, or else INT64_MAX and INT64_MIN. */
    _Atomic int64_t *lowest, *highest;
} merging;

/* Operands: the positions so far, and the indices of the next axis, of which each is read once. */
static void merge_indices(size_t count, void *const *operands, const void *parameters,
                          int64_t position) {
    (void)position;
    const merging merge = *(const merging *)parameters;
    int64_t *positions = operands[0];
    const volatile int64_t *indices = operands[1];
    for (size_t i = 0; i < count; i++) {
        const int64_t index = indices[i], wrapped = index < 0 ? index + merge.size : index;
        if ((uint64_t)wrapped < (uint64_t)merge.size) {
            positions[i] = positions[i] * merge.size + wrapped;
        } else {
            tl_atomic_extremum(merge.lowest, index, false);
            tl_atomic_extremum(merge.highest, index, true);
        }
    }
}

tl_status tl_merge_indices(tl_context *ctx, const tl_tensor *indices, int64_t size,
                           const tl_tensor *positions) {
    _Atomic int64_t lowest = INT64_MAX, highest = INT64_MIN;
    tl_map(ctx, &(tl_map_job){
                    .kernel = merge_indices,
                    .parameters = &(merging){size, &lowest, &highest},
                    .element_cycles = 1.5,
                    .operand_count = 2,
                    .operands = {{positions, TL_I64, TL_READ_WRITE}, {indices, TL_I64, TL_READ}}});
    TL_REQUIRE(ctx, lowest > highest, TL_ERR_INDEX,
               "index %" PRId64 " is out of range for an axis of size %" PRId64,
               (int64_t)(lowest < 0 ? lowest : highest), size);
    return TL_OK;
}

static tl_status find_positions(tl_context *ctx, const tl_tensor *x,
                                const tl_tensor *const *indices, size_t count, size_t *indexed_axes,
                                tl_tensor **positions) {
    TL_REQUIRE(ctx, count != 0, TL_ERR_ARGUMENT, "there are no indices");
    TL_REQUIRE_POINTER(ctx, indices);
    TL_REQUIRE(ctx, count <= x->rank, TL_ERR_SHAPE, "too many indices for x of shape %s",
               tl_shape_of(x).text);
    index_list lists[TL_MAX_RANK];
    int64_t shape[TL_MAX_RANK];
    size_t rank = 0;
    for (size_t i = 0; i < count; i++) {
        TL_TRY(read_index(ctx, x, indices[i], indexed_axes, &lists[i]));
        TL_TRY(tl_broadcast_shapes(ctx, shape, &rank, lists[i].indices->shape,
                                   lists[i].indices->rank));
    }
    TL_TRY(tl_check_shape_argument(ctx, shape, rank + x->rank - *indexed_axes));
    TL_TRY(tl_temporary(ctx, TL_I64, shape, rank, positions));
    tl_fill_elements(ctx, 0, *positions);
    for (size_t i = 0; i < count; i++) {
        TL_TRY(tl_merge_indices(ctx, lists[i].indices, lists[i].size, *positions));
    }
    return TL_OK;
}

/* Sets the job's source to the values, with one slice along axis 0 for each position. */
static tl_status take_values(tl_context *ctx, const tl_tensor *x, size_t indexed_axes,
                             const tl_tensor *positions, const tl_tensor *values,
                             tl_scatter_job *job) {
    int64_t shape[TL_MAX_RANK], count = tl_count(positions);
    size_t rank =
        tl_replace_leading_axes(x, indexed_axes, positions->shape, positions->rank, shape);
    TL_TRY(tl_describe(ctx, x->dtype, shape, rank, &job->source));
    TL_TRY(tl_check_broadcasts_to(ctx, "values", values, shape, rank));
    const tl_tensor all = tl_broadcast_to(values, shape, rank), *copy = &all;
    rank = tl_replace_leading_axes(x, indexed_axes, &count, 1, shape);
    if (!tl_reshaped(&all, shape, rank, &job->source)) {
        TL_TRY(tl_snapshot(ctx, &copy, x->dtype, TL_LAYOUT_ROW_MAJOR));
        tl_reshaped(copy, shape, rank, &job->source);
    }
    return TL_OK;
}

/* Sets the job's `to` to `y` with one axis in place of the indexed ones. If their strides do not
 * merge, that axis spans all the memory between them, and `*list` becomes offsets into it. */
static tl_status merge_axes(tl_context *ctx, size_t indexed_axes, tl_tensor *list,
                            tl_scatter_job *job) {
    const tl_tensor *y = job->y, *offsets = list;
    int64_t shape[TL_MAX_RANK], size = tl_shape_count(y->shape, indexed_axes);
    const size_t rank = tl_replace_leading_axes(y, indexed_axes, &size, 1, shape);
    if (tl_reshaped(y, shape, rank, &job->to)) {
        return TL_OK;
    }
    int64_t lowest = 0, span = 1;
    job->to = *y;
    for (size_t axis = 0; axis < indexed_axes; axis++) {
        const int64_t reach = (y->shape[axis] - 1) * y->strides[axis];
        lowest += tl_min_int(reach, 0);
        span += llabs(reach);
        job->to = tl_selected(&job->to, 0, reach < 0 ? y->shape[axis] - 1 : 0);
    }
    job->to = tl_unsqueezed(&job->to, 0);
    job->to.shape[0] = span;
    job->to.strides[0] = 1;
    TL_TRY(tl_snapshot(ctx, &offsets, TL_I64, TL_LAYOUT_ROW_MAJOR));
    for (int64_t i = 0, *values = (int64_t *)offsets->data; i < list->shape[0]; i++) {
        int64_t position = values[i];
        values[i] = -lowest;
        for (size_t axis = indexed_axes; axis-- > 0; position /= y->shape[axis]) {
            values[i] += position % y->shape[axis] * y->strides[axis];
        }
    }
    *list = *offsets;
    return TL_OK;
}

static tl_status put(tl_context *ctx, const tl_tensor *x, const tl_tensor *const *indices,
                     size_t count, const tl_tensor *values, tl_putting *how, tl_tensor **result) {
    tl_scatter_job job = {.combine = how->accumulates ? TL_COMBINE_ADD : TL_COMBINE_REPLACE};
    tl_tensor *positions, list;
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_matching(ctx, "values", values, x));
    TL_TRY(find_positions(ctx, x, indices, count, &how->indexed_axes, &positions));
    TL_TRY(take_values(ctx, x, how->indexed_axes, positions, values, &job));
    TL_TRY(tl_scatter_result(ctx, x, result, &job));
    TL_TRY(tl_keep(ctx, positions));
    tl_reshaped(positions, job.source.shape, 1, &list);
    TL_TRY(merge_axes(ctx, how->indexed_axes, &list, &job));
    job.indices = tl_spread_along(&list, 0, &job.source);
    return tl_run_scatter(ctx, &job);
}

tl_status tl_index_put(tl_context *ctx, const tl_tensor *x, const tl_tensor *const *indices,
                       size_t count, const tl_tensor *values, bool accumulate, tl_tensor **result) {
    tl_putting how = {.accumulates = accumulate};
    return TL_RECORDED(ctx, "index_put", put(ctx, x, indices, count, values, &how, result),
                       TL_RULE_INDEX_PUT, TL_INPUTS(x, values), TL_RESULTS(result),
                       TL_ATTRIBUTES(how));
}
