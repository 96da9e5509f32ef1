/* Tree reduction. Each stage reduces pieces of rows to partial results, which the next stage
 * reduces in turn, so all the pieces of a long row can run in parallel. */
#include "ops/math/fold.h"

#include "kernels/reduce/sum.h"
#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <stdlib.h>

/* A stage reduces the last axes, as many as make its rows this long, and leaves the others to the
 * next stage. It can then read a permuted tensor in memory order, with few partial results. */
enum { LONG_ROW = 128 };

/* Elements in a piece. Pieces that need a cast are shorter, so that many fit in one buffer. */
enum { PIECE = 2048, CAST_PIECE = 512 };

static tl_axes last_axes(const tl_tensor *x, tl_axes axes, int64_t length) {
    tl_axes taken = 0;
    for (size_t axis = x->rank; axis-- > 0 && tl_count_along(x, taken) < length;) {
        taken |= axes & tl_only_axis(axis);
    }
    return taken;
}

/* Several axes are one evenly spaced row in some layouts, and must be copied in the others. One
 * axis never is. So unless its last axis is long enough, a large sum starts with its longest axis
 * alone, if that leaves few partial results. The two short axes of an image seldom need the copy.
 * Only the summed axes count, so that a row has the same bits in any batch. */
enum { LARGE_SUM = 1024, LARGE_SUM_ROW = 512, LONG_AXIS = 32, SHORT_IMAGE_SIDE = 63 };

static tl_axes large_sum_axes(const tl_tensor *x, tl_axes axes) {
    const tl_axes last = last_axes(x, axes, LARGE_SUM_ROW);
    size_t longest = 0, last_count = 0;
    int64_t most = 0, most_of_last = 0;
    for (size_t axis = 0; axis < x->rank; axis++) {
        const int64_t size = tl_has_axis(axes, axis) ? x->shape[axis] : 0;
        longest = size > most ? axis : longest;
        most = tl_max_int(most, size);
        if (tl_has_axis(last, axis) && size > 1) {
            most_of_last = tl_max_int(most_of_last, size);
            last_count++;
        }
    }
    const bool is_image = last_count == 2 && most_of_last <= SHORT_IMAGE_SIDE;
    return last_count > 1 && !is_image && most >= LONG_AXIS ? tl_only_axis(longest)
                                                            : last_axes(x, axes, LONG_ROW);
}

/* A temporary laid out as `x`, with `length` elements in place of each of its rows. */
static tl_status new_results(tl_context *ctx, const tl_tensor *x, tl_axes axes, size_t length,
                             tl_dtype dtype, tl_tensor **results) {
    tl_tensor shaped = tl_collapsed(x, axes);
    if (length > 1) {
        shaped.shape[__builtin_ctz(axes)] = (int64_t)length;
    }
    TL_TRY(tl_temporary(ctx, dtype, shaped.shape, shaped.rank, results));
    tl_set_layout_like(*results, x);
    return TL_OK;
}

enum { SCALES = 3 };

typedef struct scaled_fold {
    tl_row_kernel *along, *across;
} scaled_fold;

/* The rows have been widened into a buffer, so they can be scaled there. */
static void scale_rows(const tl_rows *rows) {
    for (size_t row = 0; row < rows->count; row++) {
        const float scale = *(const float *)tl_row(rows, SCALES, row);
        for (size_t i = 0; i < rows->length; i++) {
            *(float *)tl_row_element(rows, 0, row, i) *= scale;
        }
    }
}

/* Only sums are scaled, and they have no parameter. */
static void scale_and_fold_along(const tl_rows *rows, const void *kernels) {
    scale_rows(rows);
    ((const scaled_fold *)kernels)->along(rows, &(int64_t){0});
}

static void scale_and_fold_across(const tl_rows *rows, const void *kernels) {
    scale_rows(rows);
    ((const scaled_fold *)kernels)->across(rows, &(int64_t){0});
}

/* What is left to fold. A stage takes some of its axes, or all. */
typedef struct stage {
    tl_folding folding;
    tl_fold_op op;
    const tl_tensor *centre;
    bool is_large_sum; /* the first stage decides, from the shape and dtype */
} stage;

/* Whether the kernels of kernels/reduce/sum.h can do it. */
static bool is_plain_sum(const stage *now) {
    return now->op == TL_FOLD_SUM && now->centre == NULL && now->folding.scales == NULL;
}

static tl_axes stage_axes(const stage *now) {
    const tl_tensor *x = now->folding.x;
    /* A search (for argmin or argmax) returns a position in the whole row, so it takes all axes. */
    if (tl_fold_finds(now->op) || tl_count(x) == 0) {
        return now->folding.axes;
    }
    return now->is_large_sum ? large_sum_axes(x, now->folding.axes)
                             : last_axes(x, now->folding.axes, LONG_ROW);
}

/* The axes longer than 1 along which `x` repeats one element. */
static tl_axes repeated_axes(const tl_tensor *x) {
    tl_axes repeated = 0;
    for (size_t axis = 0; axis < x->rank; axis++) {
        repeated |= x->strides[axis] == 0 && x->shape[axis] > 1 ? tl_only_axis(axis) : 0;
    }
    return repeated;
}

/* Sums rows that each repeat one element, in time that hardly depends on their length. */
static void sum_copies(tl_context *ctx, const stage *now, tl_axes axes, size_t piece_length,
                       const tl_tensor *to) {
    const tl_dtype dtype = now->folding.dtype;
    const tl_tensor element = tl_collapsed(now->folding.x, axes);
    const size_t length = (size_t)tl_count_along(now->folding.x, axes);
    const size_t axis = (size_t)__builtin_ctz(axes), whole = length / piece_length;
    const size_t lengths[] = {piece_length, length % piece_length};
    const tl_tensor pieces[] = {tl_sliced(to, axis, 0, (int64_t)whole, 1),
                                tl_sliced(to, axis, (int64_t)whole, lengths[1] != 0, 1)};
    for (size_t i = 0; i < 2; i++) {
        tl_map(ctx, &(tl_map_job){
                        .kernel = tl_sum_kernels_for(ctx->isa, dtype)->copies,
                        .parameters = &lengths[i],
                        .element_cycles = 4,
                        .operand_count = 2,
                        .operands = {{&pieces[i], dtype, TL_WRITE}, {&element, dtype, TL_READ}}});
    }
}

/* The elements in a call of a sum kernel; the shortest contiguous row that is not worth
 * transposing; and the rows for each thread that keep it busy without sharing the pieces of one. */
enum { SUM_TILE = 1 << 15, MIN_ALONG = 4, ROWS_PER_THREAD = 8 };

static tl_status sum_pieces(tl_context *ctx, const stage *now, tl_axes axes, size_t piece_length,
                            const tl_tensor *to) {
    const tl_tensor *x = now->folding.x, row = tl_collapsed(x, ~axes);
    const tl_dtype dtype = now->folding.dtype;
    const tl_sum_kernels *kernels = tl_sum_kernels_for(ctx->isa, dtype);
    const size_t size = tl_element_size(dtype), rows = (size_t)tl_count_along(x, ~axes);
    const size_t length = (size_t)tl_count(&row), piece = tl_min_size(length, piece_length);
    if (length > 1 && tl_count_along(x, axes & ~repeated_axes(x)) == 1) {
        sum_copies(ctx, now, axes, piece_length, to);
        return TL_OK;
    }
    const bool along =
        length >= MIN_ALONG && x->dtype == dtype && tl_has_layout(&row, TL_LAYOUT_ROW_MAJOR);
    const bool whole_rows = along && rows >= (size_t)ROWS_PER_THREAD * ctx->threads;
    const size_t tile = tl_divide_up(SUM_TILE, tl_max_size(length, 1));
    const tl_row_job job = {
        .kernel = kernels->along,
        .across = along ? NULL : kernels->across,
        .across_takes_runs = true,
        .parameters = &piece_length,
        .element_cycles = 0.2,
        .across_scratch_bytes = tl_sum_scratch(rows, piece, size),
        .axes = axes,
        .piece_length = whole_rows ? 0 : piece_length,
        .tile = tile,
        .across_tile = tl_max_size(tile, TL_SUM_RUN_BYTES / size),
        .operands = {{x, dtype, TL_READ}, {to, dtype, TL_WRITE}},
    };
    return tl_for_each_row(ctx, &job);
}

/* Folds each piece of the rows along `axes` into an element of `to`. */
static tl_status fold_pieces(tl_context *ctx, const stage *now, tl_axes axes, size_t piece_length,
                             const tl_tensor *to) {
    const tl_folding *folding = &now->folding;
    const tl_tensor *x = folding->x;
    const tl_fold_op op = now->op;
    if (is_plain_sum(now)) {
        return sum_pieces(ctx, now, axes, piece_length, to);
    }
    const size_t length = (size_t)tl_count_along(x, axes), rows = (size_t)tl_count_along(x, ~axes);
    /* Even if another process changes the elements under a search, it gives a valid position. */
    int64_t not_found = (int64_t)length - 1;
    const tl_fold_kernels *kernels = tl_fold_kernels_for(ctx->isa, folding->dtype);
    tl_row_job job = {
        .kernel = kernels->fold[op].along,
        .across = kernels->fold[op].across,
        .parameters = &not_found,
        .element_cycles = op == TL_FOLD_EXPONENTIALS ? 1.2 : 0.3,
        .across_scratch_bytes = tl_fold_scratch(rows, length, tl_element_size(folding->dtype)),
        .axes = axes,
        .piece_length = piece_length,
        .operands = {{x, folding->dtype, TL_READ},
                     {to, tl_fold_finds(op) ? TL_I64 : folding->dtype, TL_WRITE},
                     {now->centre, folding->dtype, TL_READ}},
    };
    const scaled_fold scaled = {job.kernel, job.across};
    if (folding->scales != NULL) {
        job.kernel = scale_and_fold_along;
        job.across = scale_and_fold_across;
        job.parameters = &scaled;
        job.operands[SCALES] = (tl_map_operand){folding->scales, TL_F32, TL_READ};
    }
    return tl_for_each_row(ctx, &job);
}

static tl_status fold_stages(tl_context *ctx, stage now, const tl_tensor *y) {
    const tl_tensor *x = now.folding.x;
    const tl_axes axes = stage_axes(&now);
    const size_t length = (size_t)tl_count_along(x, axes);
    const bool casts = x->dtype != now.folding.dtype && now.folding.scales == NULL;
    const size_t piece_length = casts ? CAST_PIECE : PIECE;
    const size_t pieces = tl_divide_up(length, piece_length);
    const bool is_last =
        tl_count(x) == 0 || (pieces == 1 && tl_count_along(x, now.folding.axes & ~axes) == 1);
    /* Rows that a broadcast repeats are folded once, and their results are broadcast in turn. */
    const bool same_terms = now.centre == NULL && now.folding.scales == NULL && tl_count(x) > 0;
    const tl_axes shared = same_terms ? repeated_axes(x) & ~axes : 0;
    if (is_last && shared == 0) {
        return fold_pieces(ctx, &now, axes, piece_length, y);
    }

    const tl_tensor distinct = tl_collapsed(x, shared);
    const tl_dtype dtype = tl_fold_finds(now.op) ? TL_I64 : now.folding.dtype;
    tl_tensor *parts;
    now.folding.x = &distinct;
    TL_TRY(new_results(ctx, &distinct, axes, pieces, dtype, &parts));
    TL_TRY(fold_pieces(ctx, &now, axes, piece_length, parts));
    if (is_last) {
        tl_copy_elements(ctx, parts, y);
        return TL_OK;
    }
    for (size_t axis = 0; axis < x->rank; axis++) {
        if (tl_has_axis(shared, axis)) {
            parts->shape[axis] = x->shape[axis];
            parts->strides[axis] = 0;
        }
    }
    const stage next = {{parts, now.folding.axes, .dtype = dtype},
                        tl_fold_of_parts(now.op),
                        .is_large_sum = now.is_large_sum};
    return fold_stages(ctx, next, y);
}

tl_status tl_fold_into(tl_context *ctx, const tl_folding *folding, tl_fold_op op,
                       const tl_tensor *centre, const tl_tensor *y) {
    stage first = {*folding, op, .centre = centre};
    first.is_large_sum = is_plain_sum(&first) && folding->x->dtype == folding->dtype &&
                         tl_count_along(folding->x, folding->axes) >= LARGE_SUM;
    return fold_stages(ctx, first, y);
}

tl_status tl_fold(tl_context *ctx, const tl_folding *folding, tl_fold_op op,
                  const tl_tensor *centre, tl_tensor **y) {
    TL_TRY(new_results(ctx, folding->x, folding->axes, 1, folding->dtype, y));
    return tl_fold_into(ctx, folding, op, centre, *y);
}

void tl_finish_fold(tl_context *ctx, tl_map_kernel *kernel, tl_quotient quotient,
                    const tl_tensor *first, const tl_tensor *second, const tl_tensor *y) {
    tl_map_job job = {
        .kernel = kernel,
        .parameters = &quotient,
        .element_cycles = 1,
        .operand_count = second != NULL ? 3 : 2,
        .operands = {{y, first->dtype, TL_WRITE},
                     {first, first->dtype, TL_READ},
                     {second, first->dtype, TL_READ}},
    };
    tl_map(ctx, &job);
}

/* Cuts the axis with the largest stride first, so that a block is close together in memory. */
static tl_status each_block(tl_context *ctx, tl_folding folding, int64_t max_rows,
                            tl_fold_block_fn *compute, const void *job, tl_tensor *y) {
    const tl_tensor *x = folding.x;
    const int64_t rows = tl_count_along(x, ~folding.axes);
    if (rows <= max_rows) {
        return TL_NESTED(ctx, "block", compute(ctx, &folding, y, job));
    }
    size_t cut = 0;
    int64_t largest = -1;
    for (size_t axis = 0; axis < x->rank; axis++) {
        if (!tl_has_axis(folding.axes, axis) && x->shape[axis] > 1 &&
            llabs(x->strides[axis]) > largest) {
            largest = llabs(x->strides[axis]);
            cut = axis;
        }
    }
    const int64_t step = tl_max_int(max_rows / (rows / x->shape[cut]), 1);
    for (int64_t start = 0; start < x->shape[cut]; start += step) {
        int64_t count = tl_min_int(step, x->shape[cut] - start);
        tl_tensor x_part = tl_sliced(x, cut, start, count, 1);
        tl_tensor y_part = tl_sliced(y, cut, start, count, 1);
        folding.x = &x_part;
        TL_TRY(each_block(ctx, folding, max_rows, compute, job, &y_part));
    }
    return TL_OK;
}

tl_status tl_fold_in_blocks(tl_context *ctx, const tl_folding *folding, int64_t max_rows,
                            tl_fold_block_fn *compute, const void *job, tl_tensor *y,
                            bool y_is_new) {
    if (y_is_new) {
        return each_block(ctx, *folding, max_rows, compute, job, y);
    }
    tl_tensor *buffer;
    TL_TRY(tl_temporary(ctx, y->dtype, y->shape, y->rank, &buffer));
    tl_set_layout_like(buffer, y);
    TL_TRY(each_block(ctx, *folding, max_rows, compute, job, buffer));
    tl_copy_elements(ctx, buffer, y);
    return TL_OK;
}

tl_status tl_fold_moments(tl_context *ctx, const tl_folding *folding, tl_moments *moments) {
    tl_quotient mean = {.divisor = (double)tl_count_along(folding->x, folding->axes)};
    /* The sum is of differences from each row's first element, so a constant row gives exactly
     * 0. */
    tl_tensor firsts = tl_collapsed(folding->x, folding->axes);
    const tl_tensor *origin = tl_count(folding->x) > 0 ? &firsts : NULL;
    TL_TRY(tl_fold(ctx, folding, TL_FOLD_SUM, origin, &moments->centre));
    if (origin != NULL) {
        tl_finish_fold(ctx, tl_reduce_kernels_for(ctx->isa, folding->dtype)->mean_about, mean,
                       moments->centre, origin, moments->centre);
    }
    TL_TRY(tl_fold(ctx, folding, TL_FOLD_SQUARES, moments->centre, &moments->squares));
    if (folding->dtype == tl_compute_dtype(folding->x->dtype)) {
        return tl_fold(ctx, folding, TL_FOLD_SUM, moments->centre, &moments->offsets);
    }
    /* In a wider dtype the rounding error of the mean is negligible, which saves a pass. */
    TL_TRY(new_results(ctx, folding->x, folding->axes, 1, folding->dtype, &moments->offsets));
    tl_fill_elements(ctx, 0, moments->offsets);
    return TL_OK;
}
