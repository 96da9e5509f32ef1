/* Unique elements and slices. Integers in a short range are counted in a table. All else is sorted,
 * and cut into groups of equal neighbours. The sizes of the results come from the table or the
 * groups, which are private, so a concurrent write to the input cannot change them. */
#include "tenlane/select.h"

#include "ops/basic/index.h"
#include "ops/select/bins.h"
#include "ops/select/groups.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <string.h>

/* A table with this many bins for each element takes as much memory as a sort. */
enum { BINS_PER_ELEMENT = 4 };

/* The caller's parameters, and the tensors to write. Those that are not wanted are NULL. */
typedef struct outputs {
    tl_tensor **values_result, **inverse_result, **counts_result;
    tl_tensor *values;
    int64_t *inverse, *counts;
    int64_t copies; /* what each element or slice counts for */
} outputs;

static tl_status integer_result(tl_context *ctx, const char *name, tl_tensor **result,
                                const int64_t *shape, size_t rank, int64_t **elements) {
    if (result != NULL) {
        tl_result_spec spec = {TL_I64, shape, rank, .work_layout = TL_LAYOUT_ROW_MAJOR,
                               .name = name};
        tl_tensor *y;
        TL_TRY(tl_result(ctx, result, &spec, &y));
        *elements = (int64_t *)y->data;
    }
    return TL_OK;
}

/* Checks the parameters, and prepares the one result whose shape is known. */
static tl_status begin_outputs(tl_context *ctx, outputs *out, const int64_t *shape, size_t rank) {
    tl_tensor **values = out->values_result, **inverse = out->inverse_result;
    tl_tensor **counts = out->counts_result;
    TL_REQUIRE(ctx, values != NULL || inverse != NULL || counts != NULL, TL_ERR_ARGUMENT,
               "values, inverse and counts are all NULL");
    TL_TRY(tl_check_distinct(ctx, "values", values, "inverse", inverse));
    TL_TRY(tl_check_distinct(ctx, "values", values, "counts", counts));
    TL_TRY(tl_check_distinct(ctx, "inverse", inverse, "counts", counts));
    return integer_result(ctx, "inverse", inverse, shape, rank, &out->inverse);
}

/* Prepares the other two. `values` has an element along `axis` for each group. */
static tl_status finish_outputs(tl_context *ctx, outputs *out, tl_result_spec values, size_t axis) {
    values.name = "values";
    if (out->values_result != NULL) {
        TL_TRY(tl_result(ctx, out->values_result, &values, &out->values));
    }
    return integer_result(ctx, "counts", out->counts_result, &values.shape[axis], 1, &out->counts);
}

/* Sets each element of `inverse` to what the bin of that element of `x` holds. */
static void look_up_bins(const tl_context *ctx, const tl_tensor *x, tl_value_range range,
                         const int64_t *bins, int64_t *inverse) {
    tl_piece_reader reader;
    tl_piece_reader_init(&reader, ctx->isa, x, TL_I64);
    for (int64_t start = 0; start < reader.iterator.count; start += TL_PIECE_LENGTH) {
        tl_piece buffer;
        const int64_t *piece = tl_read_piece(&reader, start, &buffer);
        for (size_t i = 0, length = tl_piece_length(&reader, start); i < length; i++) {
            *inverse++ = bins[tl_bin_of(piece + i, range)];
        }
    }
}

static tl_status unique_by_counting(tl_context *ctx, const tl_tensor *x, tl_value_range range,
                                    outputs *out) {
    const size_t bin_count = (size_t)(range.most - range.least) + 1;
    int64_t *bins = tl_scratch(ctx, bin_count * sizeof *bins), groups = 0;
    TL_TRY(tl_allocated(bins));
    memset(bins, 0, bin_count * sizeof *bins);
    tl_count_into_bins(ctx, x, out->copies, range, bins);
    for (size_t bin = 0; bin < bin_count; bin++) {
        groups += bins[bin] != 0;
    }
    const tl_result_spec spec = {x->dtype, &groups, 1, .work_dtype = TL_I64,
                                 .work_layout = TL_LAYOUT_ROW_MAJOR};
    TL_TRY(finish_outputs(ctx, out, spec, 0));
    int64_t *values = out->values != NULL ? (int64_t *)out->values->data : NULL;
    int64_t *counts = out->counts;
    /* What an empty bin writes is overwritten by the next. Each bin is left with its group. */
    for (int64_t bin = 0, group = 0, end = groups; group < end; bin++) {
        const int64_t count = bins[bin];
        if (values != NULL) {
            values[group] = range.least + bin;
        }
        if (counts != NULL) {
            counts[group] = count;
        }
        bins[bin] = group;
        group += count != 0;
    }
    if (out->inverse != NULL) {
        look_up_bins(ctx, x, range, bins, out->inverse);
    }
    return TL_OK;
}

/* For the slices of `x` along `axis`, which are the rows of the row-major `rows`. */
static tl_status unique_by_sorting(tl_context *ctx, const tl_tensor *x, size_t axis,
                                   const tl_tensor *rows, outputs *out) {
    const int64_t count = x->shape[axis];
    tl_groups groups;
    TL_TRY(tl_group_rows(ctx, rows, count, &groups));
    tl_tensor shaped = *x;
    shaped.shape[axis] = groups.count;
    /* An integer is its own key, which saves a gather. */
    const bool from_keys = x->rank == 1 && !tl_is_float(x->dtype) && count > 1;
    const tl_result_spec spec = {x->dtype, shaped.shape, x->rank,
                                 .work_dtype = from_keys ? TL_I64 : x->dtype,
                                 .work_layout = from_keys ? TL_LAYOUT_ROW_MAJOR : TL_LAYOUT_ANY};
    TL_TRY(finish_outputs(ctx, out, spec, axis));
    int64_t *const inverse = out->inverse, *const counts = out->counts,
                   *const starts = groups.starts;
    for (int64_t group = 0; counts != NULL && group < groups.count; group++) {
        counts[group] = (starts[group + 1] - starts[group]) * out->copies;
    }
    for (int64_t i = 0, group = 0; inverse != NULL && i < count; i++) {
        group += i == starts[group + 1];
        inverse[groups.order[i].index] = group;
    }
    if (out->values == NULL) {
        return TL_OK;
    }
    if (from_keys) {
        uint64_t *values = (uint64_t *)out->values->data;
        for (int64_t group = 0; group < groups.count; group++) {
            values[group] = groups.order[starts[group]].key ^ TL_KEY_SIGN;
        }
        return TL_OK;
    }
    for (int64_t group = 0; group < groups.count; group++) {
        starts[group] = groups.order[starts[group]].index;
    }
    shaped = tl_collapsed(&shaped, ~tl_only_axis(axis));
    const tl_tensor firsts = tl_over(starts, TL_I64, shaped.shape, shaped.rank);
    /* With i64 indices this needs no buffers, so it cannot fail. */
    return tl_gather_elements(ctx, x, tl_only_axis(axis), &firsts, tl_choices_along(x, axis),
                              out->values);
}

static tl_status unique(tl_context *ctx, const tl_tensor *x, outputs *out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(begin_outputs(ctx, out, x->shape, x->rank));
    tl_tensor distinct;
    if (!tl_is_float(x->dtype) && tl_count(x) > 0) {
        /* With floats, each copy of a NaN would be a value of its own. */
        if (out->inverse == NULL) {
            out->copies = tl_undo_broadcast(x, &distinct);
            x = &distinct;
        }
        const tl_value_range range = tl_range_of(ctx, x);
        if ((uint64_t)range.most - (uint64_t)range.least <
            (uint64_t)tl_count(x) * BINS_PER_ELEMENT) {
            return unique_by_counting(ctx, x, range, out);
        }
    }
    TL_TRY(tl_convert_if_needed(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR));
    const tl_tensor flat = tl_over(x->data, x->dtype, &(int64_t){tl_count(x)}, 1);
    return unique_by_sorting(ctx, &flat, 0, &flat, out);
}

tl_status tl_unique(tl_context *ctx, const tl_tensor *x, tl_tensor **values, tl_tensor **inverse,
                    tl_tensor **counts) {
    return TL_CALL(ctx, "unique", unique(ctx, x, &(outputs){values, inverse, counts, .copies = 1}));
}

static tl_status unique_along(tl_context *ctx, const tl_tensor *x, int32_t given_axis,
                              outputs *out) {
    size_t axis;
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_rank(ctx, "x", x, 1, TL_MAX_RANK));
    TL_TRY(tl_resolve_axis(ctx, x->rank, given_axis, &axis));
    TL_TRY(begin_outputs(ctx, out, &x->shape[axis], 1));
    tl_tensor moved = *x;
    for (size_t place = axis; place > 0; place--) {
        moved = tl_transposed(&moved, place, place - 1);
    }
    const tl_tensor *slices = &moved;
    TL_TRY(tl_convert_if_needed(ctx, &slices, x->dtype, TL_LAYOUT_ROW_MAJOR));
    return unique_by_sorting(ctx, x, axis, slices, out);
}

tl_status tl_unique_along(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **values,
                          tl_tensor **inverse, tl_tensor **counts) {
    return TL_CALL(ctx, "unique_along",
                   unique_along(ctx, x, axis, &(outputs){values, inverse, counts, .copies = 1}));
}
