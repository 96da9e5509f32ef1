/* The loops of each method of an unprepared product, over one block of the result. */
#include "gemm/macrokernel.h"

#include <string.h>

enum { C, A, B };

enum { SMALL_N_KC = 2048 }; /* packed at once */

static void *at(const tl_gemm_plan *plan, const void *base, size_t row, int64_t row_stride,
                size_t column, int64_t step) {
    return (char *)base +
           ((int64_t)row * row_stride + (int64_t)column * step) * (int64_t)plan->size;
}

static void by_integers(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    (void)scratch;
    plan->matrix->multiply_integers(args);
}

static void by_tiles(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    (void)scratch;
    plan->product->multiply(args);
}

static void by_gemv(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    (void)scratch;
    plan->gemv.kernel(args, plan->gemv.kc);
}

/* A few columns at a time, so that they are still in the cache for the next row. */
static void by_dots(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    (void)scratch;
    size_t step = args->m == 1 ? args->n : plan->product->nr;
    for (size_t column = 0; column < args->n; column += step) {
        for (size_t row = 0; row < args->m; row++) {
            plan->matrix->dots(tl_min_size(step, args->n - column), args->k,
                               at(plan, args->a, row, args->a_row_stride, 0, 0),
                               at(plan, args->b, 0, 0, column, plan->b_column_stride),
                               plan->b_column_stride,
                               at(plan, args->c, row, args->c_row_stride, column, 1));
        }
    }
}

static void by_small_n(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    size_t block_k = tl_round_up(tl_balanced_block(args->k, SMALL_N_KC), TL_QUAD);
    tl_gemm_args part = *args;
    part.b = scratch;
    for (size_t start = 0; start < args->k; start += block_k) {
        part.k = tl_min_size(block_k, args->k - start);
        part.a = at(plan, args->a, 0, 0, start, 1);
        part.accumulates = start != 0;
        plan->small_n->pack(args->n, part.k, at(plan, args->b, start, args->b_row_stride, 0, 0),
                            plan->b_column_stride, args->b_row_stride, scratch);
        plan->small_n->multiply(&part);
    }
}

static size_t packed_b_bytes(const tl_gemm_plan *plan) {
    size_t columns = tl_round_up(plan->blocks.columns, plan->nr) + plan->nr;
    return tl_size_aligned(columns * tl_balanced_block(plan->whole.k, TL_KC) * plan->size);
}

/* The rows of `args`, against one packed block of the sums, on BLIS's microkernel. */
static void blis_rows(const tl_gemm_plan *plan, const tl_gemm_args *args, void *packed_a) {
    const size_t mr = plan->mr, nr = plan->nr;
    plan->matrix->pack(mr, args->m, args->k, args->a, args->a_row_stride, args->a_column_stride,
                       packed_a);
    for (size_t column = 0; column < args->n; column += nr) {
        for (size_t row = 0; row < args->m; row += mr) {
            plan->blis->multiply(
                tl_min_size(mr, args->m - row), tl_min_size(nr, args->n - column), args->k,
                at(plan, packed_a, row, (int64_t)args->k, 0, 0),
                at(plan, args->b, column, (int64_t)args->k, 0, 0), args->accumulates,
                at(plan, args->c, row, args->c_row_stride, column, 1), args->c_row_stride, 1);
        }
    }
}

/* The same on Tenlane's kernel, from a copy of the rows that spreads them over the cache. */
static void copied_rows(const tl_gemm_plan *plan, tl_gemm_args args, char *copy) {
    size_t bytes = args.k * plan->size, stride = tl_size_aligned(bytes) | TL_ALIGNMENT;
    for (size_t row = 0; row < args.m; row++) {
        memcpy(copy + row * stride, at(plan, args.a, row, args.a_row_stride, 0, 0), bytes);
    }
    args.a = copy;
    args.a_row_stride = (int64_t)(stride / plan->size);
    plan->product->multiply(&args);
}

static void by_packing(const tl_gemm_plan *plan, const tl_gemm_args *args, void *scratch) {
    size_t block_k = tl_balanced_block(args->k, TL_KC);
    size_t block_m = tl_round_up(tl_divide_up(args->m, tl_divide_up(args->m, TL_MC)), plan->mr);
    tl_gemm_args part = *args;
    part.b = scratch;
    part.b_is_packed = true;
    for (size_t start = 0; start < args->k; start += block_k) {
        part.k = tl_min_size(block_k, args->k - start);
        part.accumulates = start != 0;
        plan->matrix->pack(plan->nr, args->n, part.k,
                           at(plan, args->b, start, args->b_row_stride, 0, 0),
                           plan->b_column_stride, args->b_row_stride, scratch);
        for (size_t row = 0; row < args->m; row += block_m) {
            part.m = tl_min_size(block_m, args->m - row);
            part.a = at(plan, args->a, row, args->a_row_stride, start, args->a_column_stride);
            part.c = at(plan, args->c, row, args->c_row_stride, 0, 0);
            char *spare = (char *)scratch + packed_b_bytes(plan);
            if (plan->blis != NULL) {
                blis_rows(plan, &part, spare);
            } else if (tl_a_aliases_in_cache(plan, args)) {
                copied_rows(plan, part, spare);
            } else {
                plan->product->multiply(&part);
            }
        }
    }
}

void tl_gemm_macrokernel(const void *argument, size_t begin, size_t end, uint32_t thread) {
    static void (*const methods[])(const tl_gemm_plan *, const tl_gemm_args *, void *) = {
        [TL_BY_INTEGERS] = by_integers, [TL_BY_TILES] = by_tiles,     [TL_BY_GEMV] = by_gemv,
        [TL_BY_DOTS] = by_dots,         [TL_BY_SMALL_N] = by_small_n, [TL_BY_PACKING] = by_packing};
    const tl_gemm_plan *plan = argument;
    size_t per_matrix = plan->blocks.down * plan->blocks.across;
    void *scratch = plan->scratch.base != NULL ? tl_scratch_of(plan->scratch, thread) : NULL;
    tl_cursor matrices;
    tl_cursor_seek(&matrices, &plan->batch, (int64_t)(begin / per_matrix));
    for (size_t item = begin, index = begin % per_matrix; item < end; item++) {
        tl_block block = tl_block_at(&plan->blocks, index);
        tl_gemm_args part = plan->whole;
        part.m = block.rows;
        part.n = block.columns;
        part.scratch = scratch;
        part.a = at(plan, matrices.data[A], block.row, part.a_row_stride, 0, 0);
        part.b = at(plan, matrices.data[B], 0, 0, block.column, plan->b_column_stride);
        part.c = at(plan, matrices.data[C], block.row, part.c_row_stride, block.column, 1);
        methods[plan->method](plan, &part, scratch);
        if (++index == per_matrix) {
            index = 0;
            tl_cursor_advance(&matrices, &plan->batch, 1);
        }
    }
}

size_t tl_gemm_scratch_bytes(const tl_gemm_plan *plan) {
    if (plan->method == TL_BY_SMALL_N) {
        size_t terms = tl_round_up(tl_min_size(plan->whole.k, SMALL_N_KC), TL_QUAD);
        return terms * plan->small_n->most_columns * plan->size;
    }
    if (plan->method == TL_BY_TILES) {
        bool ragged = plan->whole.k > TL_SHORT_K && plan->whole.n % plan->product->nr != 0;
        return plan->whole.packs_b || ragged ? TL_GEMM_SCRATCH_BYTES : 0;
    }
    if (plan->method == TL_BY_GEMV) {
        return tl_gemv_needs_scratch(&plan->whole) ? TL_GEMM_SCRATCH_BYTES : 0;
    }
    size_t a_bytes = (TL_MC + 2 * plan->mr) * (TL_KC * plan->size + TL_ALIGNMENT);
    return plan->method == TL_BY_PACKING ? packed_b_bytes(plan) + a_bytes : 0;
}
