/* Index-select, embedding and gather. */
#include "tenlane/index.h"

#include "kernels/movement/move.h"
#include "ops/basic/index.h"
#include "ops/basic/validate.h"
#include "tape/record.h"
#include "tenlane/sparse.h"
#include "tensor/result.h"
#include "tensor/rows.h"
#include "tensor/view.h"

#include <stdlib.h>

/* A longer row is gathered in pieces, so that threads can share it. More narrow indices
 * than this are widened a piece at a time. */
enum { PIECE_LENGTH = 16384 };

tl_tensor tl_at_least_1d(const tl_tensor *x) {
    return x->rank > 0 ? *x : tl_unsqueezed(x, 0);
}

tl_tensor tl_without_repeats(const tl_tensor *x) {
    tl_axes repeated = 0;
    for (size_t axis = 0; axis < x->rank; axis++) {
        repeated |= x->strides[axis] == 0 && x->shape[axis] > 1 ? tl_only_axis(axis) : 0;
    }
    return tl_collapsed(x, repeated);
}

tl_tensor tl_spread_along(const tl_tensor *list, size_t axis, const tl_tensor *like) {
    tl_tensor spread = *list;
    while (spread.rank < like->rank - axis) {
        spread = tl_unsqueezed(&spread, spread.rank);
    }
    return tl_broadcast_to(&spread, like->shape, like->rank);
}

static tl_status check_indices(tl_context *ctx, const tl_tensor *indices, int64_t size,
                               bool needs_i64, tl_tensor *checked) {
    tl_tensor distinct = tl_without_repeats(indices);
    const tl_tensor *wide = &distinct;
    if (needs_i64 || !tl_is_narrow(distinct.dtype) || tl_count(&distinct) <= PIECE_LENGTH) {
        TL_TRY(tl_convert_if_needed(ctx, &wide, TL_I64, TL_LAYOUT_ANY));
    }
    tl_findings findings = {.worst = INT64_MIN};
    tl_validate_tensor(ctx, tl_validate_kernels_for(ctx->isa)->not_index,
                       &(tl_validation){.findings = &findings, .size = size}, wide, TL_I64);
    TL_REQUIRE(ctx, findings.count == 0, TL_ERR_INDEX,
               "index %" PRId64 " is out of range for an axis of size %" PRId64,
               (int64_t)findings.worst, size);
    *checked = tl_broadcast_to(wide, indices->shape, indices->rank);
    return TL_OK;
}

tl_status tl_check_indices(tl_context *ctx, const tl_tensor *indices, int64_t size,
                           tl_tensor *checked) {
    return check_indices(ctx, indices, size, true, checked);
}

tl_status tl_check_any_indices(tl_context *ctx, const tl_tensor *indices, int64_t size,
                               tl_tensor *checked) {
    return check_indices(ctx, indices, size, false, checked);
}

static tl_axes innermost_axis(const tl_tensor *x) {
    tl_axes innermost = 0;
    int64_t least = INT64_MAX;
    for (size_t axis = 0; axis < x->rank; axis++) {
        if (x->shape[axis] > 1 && llabs(x->strides[axis]) < least) {
            least = llabs(x->strides[axis]);
            innermost = tl_only_axis(axis);
        }
    }
    return innermost;
}

/* Unless `strayed` is NULL, an index that is out of range sets it. */
static tl_status gather_elements(tl_context *ctx, const tl_tensor *x, tl_axes axes,
                                 const tl_tensor *indices, tl_choices choices, const tl_tensor *y,
                                 atomic_bool *strayed) {
    tl_tensor origins = *x, all_indices = tl_broadcast_to(indices, y->shape, y->rank);
    for (size_t axis = 0; axis < y->rank; axis++) {
        origins.shape[axis] = y->shape[axis];
        origins.strides[axis] = tl_has_axis(axes, axis) ? 0 : x->strides[axis];
    }
    const tl_axes row = innermost_axis(y);
    const bool widens = indices->dtype != TL_I64;
    /* An index that a whole row shares is widened once. */
    if (widens && row != 0 && all_indices.strides[__builtin_ctz(row)] == 0) {
        all_indices = tl_collapsed(&all_indices, row);
    }
    size_t size = tl_element_size(x->dtype);
    tl_row_job job = {
        .kernel = tl_gather_rows,
        .parameters =
            &(tl_gather_parameters){size, choices.stride * (int64_t)size, choices.last, strayed},
        .element_cycles = 1,
        .axes = row,
        .piece_length = PIECE_LENGTH,
        .operands = {{y, TL_KEEP_STRIDES, TL_WRITE},
                     {&origins, TL_KEEP_STRIDES, TL_READ},
                     {&all_indices, widens ? TL_I64 : TL_KEEP_STRIDES, TL_READ}},
    };
    return tl_for_each_row(ctx, &job);
}

tl_status tl_gather_elements(tl_context *ctx, const tl_tensor *x, tl_axes axes,
                             const tl_tensor *indices, tl_choices choices, const tl_tensor *y) {
    return gather_elements(ctx, x, axes, indices, choices, y, NULL);
}

/* The stride of an axis of one element, or none, can be anything. */
tl_choices tl_choices_along(const tl_tensor *x, size_t axis) {
    return (tl_choices){x->shape[axis] > 1 ? x->strides[axis] : 0, (uint64_t)x->shape[axis] - 1};
}

tl_status tl_check_indexing(tl_context *ctx, const tl_tensor *x, int32_t given_axis,
                            const tl_tensor *indices, size_t *axis) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_input(ctx, "indices", indices, TL_INTEGERS));
    return tl_resolve_axis(ctx, x->rank, given_axis, axis);
}

static tl_status index_select(tl_context *ctx, const tl_tensor *x, int32_t given_axis,
                              const tl_tensor *indices, tl_tensor **result) {
    size_t axis;
    TL_TRY(tl_check_indexing(ctx, x, given_axis, indices, &axis));
    TL_TRY(tl_check_rank(ctx, "indices", indices, 0, 1));
    TL_REQUIRE(ctx, x->rank > 0 || tl_count(indices) == 1, TL_ERR_SHAPE,
               "a scalar takes one index, and indices has shape %s", tl_shape_of(indices).text);
    tl_tensor from = tl_at_least_1d(x), shaped = from, checked, *y;
    shaped.shape[axis] = tl_count(indices);
    TL_TRY(tl_check_any_indices(ctx, indices, from.shape[axis], &checked));
    tl_layout layout = x->rank >= 4 ? tl_image_layout(x) : TL_LAYOUT_ROW_MAJOR;
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){x->dtype, shaped.shape, x->rank, .new_layout = layout}, &y));
    const tl_tensor to = tl_at_least_1d(y);
    checked = tl_spread_along(&checked, axis, &to);
    return tl_gather_elements(ctx, &from, tl_only_axis(axis), &checked,
                              tl_choices_along(&from, axis), &to);
}

tl_status tl_index_select(tl_context *ctx, const tl_tensor *x, int32_t axis,
                          const tl_tensor *indices, tl_tensor **result) {
    return TL_RECORDED(ctx, "index_select", index_select(ctx, x, axis, indices, result),
                       TL_RULE_INDEX_SELECT, TL_INPUTS(x, indices), TL_RESULTS(result),
                       TL_ATTRIBUTES(axis));
}

static tl_status embedding(tl_context *ctx, const tl_tensor *table, const tl_tensor *indices,
                           tl_tensor **result) {
    TL_TRY(tl_check_any_input(ctx, "table", table));
    TL_TRY(tl_check_input(ctx, "indices", indices, TL_INTEGERS));
    TL_TRY(tl_check_rank(ctx, "table", table, 2, 2));
    TL_TRY(tl_check_shape_argument(ctx, indices->shape, indices->rank + 1));
    size_t last = indices->rank;
    tl_tensor shaped = *indices, checked, *y;
    shaped.shape[last] = table->shape[1];
    TL_TRY(tl_check_any_indices(ctx, indices, table->shape[0], &checked));
    TL_TRY(tl_result(ctx, result, &(tl_result_spec){table->dtype, shaped.shape, .rank = last + 1},
                     &y));
    tl_tensor from = *table, column = tl_unsqueezed(&checked, last);
    from.rank = y->rank;
    from.strides[last] = table->strides[1];
    return tl_gather_elements(ctx, &from, tl_axis_range(0, last), &column,
                              tl_choices_along(table, 0), y);
}

tl_status tl_embedding(tl_context *ctx, const tl_tensor *table, const tl_tensor *indices,
                       tl_tensor **result) {
    return TL_RECORDED(ctx, "embedding", embedding(ctx, table, indices, result), TL_RULE_EMBEDDING,
                       TL_INPUTS(table, indices), TL_RESULTS(result));
}

static tl_status sparse_embedding(tl_context *ctx, const tl_tensor *table, const tl_tensor *indices,
                                  int64_t padding_index, tl_tensor **result) {
    const bool is_matrix = table != NULL && table->rank == 2;
    TL_REQUIRE(ctx, !is_matrix || (padding_index >= -1 && padding_index < table->shape[0]),
               TL_ERR_ARGUMENT, "padding_index %" PRId64 " is no row of a table of shape %s",
               padding_index, tl_shape_of(table).text);
    return embedding(ctx, table, indices, result);
}

tl_status tl_sparse_embedding(tl_context *ctx, const tl_tensor *table, const tl_tensor *indices,
                              int64_t padding_index, tl_tensor **result) {
    return TL_RECORDED(ctx, "sparse_embedding",
                       sparse_embedding(ctx, table, indices, padding_index, result),
                       TL_RULE_SPARSE_EMBEDDING, TL_INPUTS(table, indices), TL_RESULTS(result),
                       TL_ATTRIBUTES(padding_index));
}

tl_status tl_covered_part(tl_context *ctx, const char *name, const tl_tensor *x,
                          const tl_tensor *indices, tl_axes whole, tl_tensor *part) {
    tl_tensor cover = tl_at_least_1d(indices);
    *part = tl_at_least_1d(x);
    TL_REQUIRE(ctx, cover.rank == part->rank, TL_ERR_SHAPE, "ranks differ: indices is %s, %s is %s",
               tl_shape_of(indices).text, name, tl_shape_of(x).text);
    for (size_t axis = 0; axis < cover.rank; axis++) {
        if (!tl_has_axis(whole, axis)) {
            TL_REQUIRE(ctx, cover.shape[axis] <= part->shape[axis], TL_ERR_SHAPE,
                       "indices %s is larger than %s %s along axis %zu", tl_shape_of(indices).text,
                       name, tl_shape_of(x).text, axis);
            part->shape[axis] = cover.shape[axis];
        }
    }
    return TL_OK;
}

static tl_status gather(tl_context *ctx, const tl_tensor *x, int32_t given_axis,
                        const tl_tensor *indices, tl_tensor **result) {
    size_t axis;
    tl_tensor from, *y;
    TL_TRY(tl_check_indexing(ctx, x, given_axis, indices, &axis));
    TL_TRY(tl_covered_part(ctx, "x", x, indices, tl_only_axis(axis), &from));
    /* The indices are most of what a gather reads. A new result may be written before a failure, so
     * they are then checked as they are used, and read again only to name a bad one. */
    const int64_t size = from.shape[axis];
    const bool checks_late =
        result != NULL && *result == NULL && indices->dtype == TL_I64 && size > 0;
    tl_tensor checked = *indices;
    TL_TRY(checks_late ? TL_OK : tl_check_any_indices(ctx, indices, size, &checked));
    TL_TRY(tl_result(ctx, result,
                     &(tl_result_spec){x->dtype, indices->shape, .rank = indices->rank}, &y));
    tl_tensor to = tl_at_least_1d(y);
    atomic_bool strayed = false;
    TL_TRY(gather_elements(ctx, &from, tl_only_axis(axis), &checked, tl_choices_along(&from, axis),
                           &to, checks_late ? &strayed : NULL));
    return strayed ? tl_check_any_indices(ctx, indices, size, &checked) : TL_OK;
}

tl_status tl_gather(tl_context *ctx, const tl_tensor *x, int32_t axis, const tl_tensor *indices,
                    tl_tensor **result) {
    return TL_RECORDED(ctx, "gather", gather(ctx, x, axis, indices, result), TL_RULE_GATHER,
                       TL_INPUTS(x, indices), TL_RESULTS(result), TL_ATTRIBUTES(axis));
}
