/* Tree reduction. Each stage reduces pieces of rows to partial results, which the next stage
 * reduces in turn, so all the pieces of a long row can run in parallel. */
#include "ops/math/fold.h"

#include "tensor/copy.h"
#include "tensor/result.h"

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
    size_t piece_length = x->dtype == folding->dtype ? PIECE : CAST_PIECE;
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
    TL_TRY(tl_for_each_row(ctx, &job));
    if (parts == NULL) {
        return TL_OK;
    }
    tl_folding rest = {parts, folding->axes, dtype};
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
