/* Sort and top-k. Their gradient is that of a gather at the indices. */
#include "tenlane/sort.h"

#include "kernels/reduce/sort.h"
#include "tape/record.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/rows.h"

/* `k` is NULL for a full sort. */
static tl_status sort(tl_context *ctx, const tl_tensor *x, const int64_t *k, int32_t given_axis,
                      bool descending, tl_tensor **values, tl_tensor **indices) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    size_t axis;
    TL_TRY(tl_resolve_axis(ctx, x->rank, given_axis, &axis));
    int64_t length = x->rank > 0 ? x->shape[axis] : 1, wanted = k != NULL ? *k : length;
    TL_REQUIRE(ctx, wanted >= 0 && wanted <= length, TL_ERR_ARGUMENT,
               "k is %" PRId64 ", and the axis has size %" PRId64, wanted, length);
    TL_REQUIRE(ctx, x->rank > 0 || wanted == 1, TL_ERR_ARGUMENT, "k must be 1 for a scalar");
    TL_REQUIRE(ctx, values != NULL || indices != NULL, TL_ERR_ARGUMENT,
               "values and indices are both NULL");
    bool both_given = values != NULL && indices != NULL && *values != NULL && *indices != NULL;
    TL_REQUIRE(ctx, values != indices && !(both_given && tl_may_overlap(*values, *indices)),
               TL_ERR_ARGUMENT, "values and indices overlap");

    tl_tensor shaped = *x, *sorted = NULL, *positions = NULL;
    shaped.shape[axis] = wanted;
    if (values != NULL) {
        tl_result_spec spec = {x->dtype, shaped.shape, x->rank, x, .name = "values"};
        TL_TRY(tl_result(ctx, values, &spec, &sorted));
    }
    if (indices != NULL) {
        tl_result_spec spec = {TL_I64, shaped.shape, x->rank, x, .name = "indices"};
        TL_TRY(tl_result(ctx, indices, &spec, &positions));
    }
    /* The tape keeps indices of its own, so that the caller's stay writable. */
    const tl_tensor *callers = positions;
    if (tl_is_recording(ctx) && values != NULL) {
        TL_TRY(tl_temporary(ctx, TL_I64, shaped.shape, x->rank, &positions));
        tl_set_layout_like(positions, x);
        TL_TRY(tl_keep(ctx, positions));
    }
    tl_dtype dtype = tl_compute_dtype(x->dtype);
    size_t capacity = tl_sort_capacity((size_t)length, (size_t)wanted);
    tl_row_job job = {
        .kernel = tl_sort_kernels_for(ctx->isa, dtype)->sort,
        .parameters = &(tl_sort_parameters){(size_t)wanted, descending, tl_is_float(dtype)},
        .element_cycles = 1 + 40 * (double)capacity / (double)(length + 1),
        .scratch_bytes = tl_size_product(capacity, 2 * sizeof(tl_sort_entry)),
        .axes = tl_only_axis(axis),
        .operands = {{x, dtype, TL_READ}, {sorted, dtype, TL_WRITE}, {positions, TL_I64, TL_WRITE}},
    };
    TL_TRY(tl_for_each_row(ctx, &job));
    if (callers != NULL && callers != positions) {
        tl_copy_elements(ctx, positions, callers);
    }
    return TL_OK;
}

tl_status tl_sort(tl_context *ctx, const tl_tensor *x, int32_t axis, bool descending,
                  tl_tensor **values, tl_tensor **indices) {
    return TL_RECORDED(ctx, "sort", sort(ctx, x, NULL, axis, descending, values, indices),
                       TL_RULE_GATHER, TL_INPUTS(x), TL_RESULTS(values), TL_ATTRIBUTES(axis));
}

tl_status tl_top_k(tl_context *ctx, const tl_tensor *x, int64_t k, int32_t axis, bool largest,
                   tl_tensor **values, tl_tensor **indices) {
    return TL_RECORDED(ctx, "top_k", sort(ctx, x, &k, axis, largest, values, indices),
                       TL_RULE_GATHER, TL_INPUTS(x), TL_RESULTS(values), TL_ATTRIBUTES(axis));
}
