/* Tree reduction. Each stage reduces pieces of rows to partial results, which the next stage
 * reduces in turn, so all the pieces of a long row can run in parallel. */
#include "ops/math/fold.h"

#include "tensor/copy.h"
#include "tensor/result.h"
#include "tensor/view.h"

#include <stdlib.h>

/* A stage reduces the last axes, as many as make its rows this long, and leaves the others to the
 * next stage. It can then read a permuted tensor in memory order, with few partial results. */
enum { LONG_ROW = 128 };

/* Elements in a piece. Pieces that need a cast are shorter, so that many fit in one buffer. */
enum { PIECE = 2048, CAST_PIECE = 512 };

static tl_axes first_stage_axes(const tl_tensor *x, tl_axes axes) {
    tl_axes taken = 0;
    for (size_t axis = x->rank; axis-- > 0 && tl_count_along(x, taken) < LONG_ROW;) {
        taken |= axes & tl_only_axis(axis);
    }
    return taken;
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

tl_status tl_fold_into(tl_context *ctx, const tl_folding *folding, tl_fold_op op,
                       const tl_tensor *centre, const tl_tensor *y) {
    const tl_tensor *x = folding->x;
    int64_t count = tl_count_along(x, folding->axes);
    /* A search (for argmin or argmax) returns a position in the whole row, so it takes all axes. */
    bool whole = tl_fold_finds(op) || tl_count(x) == 0;
    tl_axes axes = whole ? folding->axes : first_stage_axes(x, folding->axes);
    tl_dtype dtype = tl_fold_finds(op) ? TL_I64 : folding->dtype;

    tl_tensor *parts = NULL;
    int64_t length = tl_count_along(x, axes);
    size_t piece_length =
        x->dtype == folding->dtype || folding->scales != NULL ? PIECE : CAST_PIECE;
    if (tl_count(x) > 0 && (length < count || (size_t)length > piece_length)) {
        size_t pieces = tl_divide_up((size_t)length, piece_length);
        TL_TRY(new_results(ctx, x, axes, pieces, dtype, &parts));
    }
    /* Even if another process changes the elements under a search, it gives a valid position. */
    int64_t not_found = count - 1;
    const tl_fold_kernels *kernels = tl_fold_kernels_for(ctx->isa, folding->dtype);
    tl_row_job job = {
        .kernel = kernels->fold[op].along,
        .across = kernels->fold[op].across,
        .parameters = &not_found,
        .element_cycles = op == TL_FOLD_EXPONENTIALS ? 1.2 : 0.3,
        .across_scratch_bytes = tl_fold_scratch((size_t)tl_count_along(x, ~axes), (size_t)length,
                                                tl_element_size(folding->dtype)),
        .axes = axes,
        .piece_length = piece_length,
        .operands = {{x, folding->dtype, TL_READ},
                     {parts != NULL ? parts : y, dtype, TL_WRITE},
                     {centre, folding->dtype, TL_READ}},
    };
    const scaled_fold scaled = {job.kernel, job.across};
    if (folding->scales != NULL) {
        job.kernel = scale_and_fold_along;
        job.across = scale_and_fold_across;
        job.parameters = &scaled;
        job.operands[SCALES] = (tl_map_operand){folding->scales, TL_F32, TL_READ};
    }
    TL_TRY(tl_for_each_row(ctx, &job));
    if (parts == NULL) {
        return TL_OK;
    }
    tl_folding rest = {parts, folding->axes, .dtype = dtype};
    return tl_fold_into(ctx, &rest, tl_fold_of_parts(op), NULL, y);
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
