/* Unique elements and slices. Integers in a short range are counted in a table. All else is sorted,
 * and cut into groups of equal neighbours. The sizes of the results come from the table or the
 * groups, which are private, so a concurrent write to the input cannot change them. */
#include "tenlane/select.h"

#include "kernels/reduce/sort.h"
#include "kernels/select/key.h"
#include "ops/basic/index.h"
#include "ops/select/bins.h"
#include "tensor/result.h"
#include "tensor/rows.h"
#include "tensor/view.h"

/* A table with this many bins for each element takes as much memory as a sort. */
enum { BINS_PER_ELEMENT = 6 };

/* The caller's parameters, and the tensors to write. Those that are not wanted are NULL. */
typedef struct outputs {
    tl_tensor **values_result, **inverse_result, **counts_result;
    tl_tensor *values;
    int64_t *inverse, *counts;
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
static void look_up_bins(const tl_context *ctx, const tl_tensor *x, tl_range range,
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

static tl_status unique_by_counting(tl_context *ctx, const tl_tensor *x, tl_range range,
                                    outputs *out) {
    const size_t bin_count = (size_t)(range.most - range.least) + 1;
    int64_t *bins = tl_scratch(ctx, bin_count * sizeof *bins), groups = 0;
    TL_TRY(tl_allocated(bins));
    memset(bins, 0, bin_count * sizeof *bins);
    tl_count_into_bins(ctx, x, range, bins);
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

/* Contiguous rows of `width` elements. An element is a row of one. */
typedef struct table {
    const char *data;
    tl_dtype dtype;
    int64_t size, width, count;
} table;

static table table_of(const tl_tensor *x, int64_t count) {
    return (table){x->data, x->dtype, (int64_t)tl_element_size(x->dtype),
                   tl_count(x) / tl_max_int(count, 1), count};
}

static inline int64_t key_of(const table *rows, int64_t row, int64_t column) {
    return tl_key_at(rows->data + (row * rows->width + column) * rows->size, rows->dtype);
}

static inline bool precedes(const table *rows, int64_t a, int64_t b) {
    for (int64_t column = 0; column < rows->width; column++) {
        const int64_t a_key = key_of(rows, a, column), b_key = key_of(rows, b, column);
        if (a_key != b_key) {
            return a_key < b_key;
        }
    }
    return false;
}

static inline bool differ(const table *rows, int64_t a, int64_t b) {
    bool differs = false;
    for (int64_t column = 0; column < rows->width && !differs; column++) {
        const int64_t key = key_of(rows, a, column);
        differs = (key != key_of(rows, b, column)) | (key == TL_LAST_KEY && rows->dtype != TL_I64);
    }
    return differs;
}

/* A stable bottom-up merge sort of the rows' numbers. Returns `from` or `to`, whichever has them.
 */
static int64_t *sort_rows(const table *rows, int64_t *from, int64_t *to) {
    for (int64_t i = 0; i < rows->count; i++) {
        from[i] = i;
    }
    for (int64_t run = 1; run < rows->count; run *= 2) {
        for (int64_t start = 0; start < rows->count; start += 2 * run) {
            const int64_t middle = tl_min_int(start + run, rows->count);
            const int64_t end = tl_min_int(middle + run, rows->count);
            for (int64_t i = start, left = start, right = middle; i < end; i++) {
                const bool from_right =
                    left == middle || (right < end && precedes(rows, from[right], from[left]));
                to[i] = from[from_right ? right : left];
                right += from_right;
                left += !from_right;
            }
        }
        int64_t *merged = to;
        to = from;
        from = merged;
    }
    return from;
}

/* Writes the results for the slices of `x` along `axis`, which `order` lists in ascending order.
 * `rows` has their elements: in that order if `is_sorted`, and otherwise in their own. */
static tl_status write_groups(tl_context *ctx, const tl_tensor *x, size_t axis, table rows,
                              bool is_sorted, const int64_t *order, outputs *out) {
    /* Where each group starts in `order`, and later the position of its first slice. */
    int64_t *starts = tl_scratch(ctx, (size_t)(rows.count + 1) * sizeof *starts);
    TL_TRY(tl_allocated(starts));
    starts[0] = 0;
    int64_t groups = rows.count > 0;
    for (int64_t i = 1; i < rows.count; i++) {
        starts[groups] = i;
        groups += differ(&rows, is_sorted ? i - 1 : order[i - 1], is_sorted ? i : order[i]);
    }
    starts[groups] = rows.count;

    tl_tensor shaped = *x;
    shaped.shape[axis] = groups;
    TL_TRY(
        finish_outputs(ctx, out, (tl_result_spec){x->dtype, shaped.shape, .rank = x->rank}, axis));
    int64_t *const inverse = out->inverse, *const counts = out->counts;
    for (int64_t i = 0, group = 0; inverse != NULL && i < rows.count; i++) {
        group += i == starts[group + 1];
        inverse[order[i]] = group;
    }
    for (int64_t group = 0; group < groups; group++) {
        if (counts != NULL) {
            counts[group] = starts[group + 1] - starts[group];
        }
        starts[group] = order[starts[group]];
    }
    if (out->values == NULL) {
        return TL_OK;
    }
    shaped = tl_collapsed(&shaped, ~tl_only_axis(axis));
    const tl_tensor firsts = tl_over(starts, TL_I64, shaped.shape, shaped.rank);
    /* With i64 indices this needs no buffers, so it cannot fail. */
    return tl_gather_elements(ctx, x, tl_only_axis(axis), &firsts, tl_choices_along(x, axis),
                              out->values);
}

static tl_status unique_by_sorting(tl_context *ctx, const tl_tensor *x, outputs *out) {
    const int64_t count = tl_count(x);
    tl_tensor flat, *sorted, *order;
    if (!tl_reshaped(x, &count, 1, &flat)) {
        TL_TRY(tl_snapshot(ctx, &x, x->dtype, TL_LAYOUT_ROW_MAJOR));
        flat = tl_over(x->data, x->dtype, &count, 1);
    }
    const tl_dtype dtype = tl_compute_dtype(x->dtype);
    TL_TRY(tl_temporary(ctx, dtype, &count, 1, &sorted));
    TL_TRY(tl_temporary(ctx, TL_I64, &count, 1, &order));
    const tl_row_job job = {
        .kernel = tl_sort_kernels_for(ctx->isa, dtype)->sort,
        .parameters = &(tl_sort_parameters){(size_t)count, .floating = tl_is_float(dtype)},
        .scratch_bytes = (size_t)count * 2 * sizeof(tl_sort_entry),
        .axes = tl_only_axis(0),
        .operands = {{&flat, dtype, TL_READ}, {sorted, dtype, TL_WRITE}, {order, TL_I64, TL_WRITE}},
    };
    TL_TRY(tl_for_each_row(ctx, &job));
    return write_groups(ctx, &flat, 0, table_of(sorted, count), true, (int64_t *)order->data, out);
}

static tl_status unique(tl_context *ctx, const tl_tensor *x, outputs *out) {
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(begin_outputs(ctx, out, x->shape, x->rank));
    if (!tl_is_float(x->dtype) && tl_count(x) > 0) {
        const tl_range range = tl_range_of(ctx, x);
        if ((uint64_t)range.most - (uint64_t)range.least <
            (uint64_t)tl_count(x) * BINS_PER_ELEMENT) {
            return unique_by_counting(ctx, x, range, out);
        }
    }
    return unique_by_sorting(ctx, x, out);
}

tl_status tl_unique(tl_context *ctx, const tl_tensor *x, tl_tensor **values, tl_tensor **inverse,
                    tl_tensor **counts) {
    return TL_CALL(ctx, "unique",
                   unique(ctx, x, &(outputs){values, inverse, .counts_result = counts}));
}

static tl_status unique_along(tl_context *ctx, const tl_tensor *x, int32_t given_axis,
                              outputs *out) {
    size_t axis;
    TL_TRY(tl_check_any_input(ctx, "x", x));
    TL_TRY(tl_check_rank(ctx, "x", x, 1, TL_MAX_RANK));
    TL_TRY(tl_resolve_axis(ctx, x->rank, given_axis, &axis));
    const int64_t count = x->shape[axis];
    TL_TRY(begin_outputs(ctx, out, &count, 1));
    tl_tensor moved = *x;
    for (size_t place = axis; place > 0; place--) {
        moved = tl_transposed(&moved, place, place - 1);
    }
    const tl_tensor *slices = &moved;
    TL_TRY(tl_convert_if_needed(ctx, &slices, x->dtype, TL_LAYOUT_ROW_MAJOR));
    int64_t *numbers = tl_scratch(ctx, (size_t)count * 2 * sizeof *numbers);
    TL_TRY(tl_allocated(numbers));
    const table rows = table_of(slices, count);
    return write_groups(ctx, x, axis, rows, false, sort_rows(&rows, numbers, numbers + count), out);
}

tl_status tl_unique_along(tl_context *ctx, const tl_tensor *x, int32_t axis, tl_tensor **values,
                          tl_tensor **inverse, tl_tensor **counts) {
    return TL_CALL(
        ctx, "unique_along",
        unique_along(ctx, x, axis, &(outputs){values, inverse, .counts_result = counts}));
}
