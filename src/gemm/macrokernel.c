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

static void by_integers(const tl_gemm_plan *plan, const tl_gemm_args *p, void *scratch) {
    (void)scratch;
    plan->matrix->multiply_integers(p);
}

static void by_tiles(const tl_gemm_plan *plan, const tl_gemm_args *p, void *scratch) {
    (void)scratch;
    plan->product->multiply(p);
}

static void by_gemv(const tl_gemm_plan *plan, const tl_gemm_args *p, void *scratch) {
    (void)scratch;
    plan->gemv.kernel(p, plan->gemv.block);
}

/* A few columns at a time, so that they are still in the cache for the next row. */
static void by_dots(const tl_gemm_plan *plan, const tl_gemm_args *p, void *scratch) {
    (void)scratch;
    size_t step = p->m == 1 ? p->n : plan->product->nr;
    for (size_t column = 0; column < p->n; column += step) {
        for (size_t row = 0; row < p->m; row++) {
            plan->matrix->dots(
                tl_min_size(step, p->n - column), p->k, at(plan, p->a, row, p->a_row_stride, 0, 0),
                at(plan, p->b, 0, 0, column, plan->b_column_stride), plan->b_column_stride,
                at(plan, p->c, row, p->c_row_stride, column, 1));
        }
    }
}

static void by_small_n(const tl_gemm_plan *plan, const tl_gemm_args *p, void *scratch) {
    size_t block_k = tl_round_up(tl_even_block(p->k, SMALL_N_KC), TL_QUAD);
    tl_gemm_args part = *p;
    part.b = scratch;
    for (size_t start = 0; start < p->k; start += block_k) {
        part.k = tl_min_size(block_k, p->k - start);
        part.a = at(plan, p->a, 0, 0, start, 1);
        part.accumulates = start != 0;
        plan->small_n->pack(p->n, part.k, at(plan, p->b, start, p->b_row_stride, 0, 0),
                            plan->b_column_stride, p->b_row_stride, scratch);
        plan->small_n->multiply(&part);
    }
}

static size_t packed_b_bytes(const tl_gemm_plan *plan) {
    size_t columns = tl_round_up(plan->blocks.columns, plan->nr) + plan->nr;
    return tl_size_aligned(columns * tl_even_block(plan->whole.k, TL_KC) * plan->size);
}

/* The rows of `p`, against one packed block of the sums, on BLIS's microkernel. */
static void blis_rows(const tl_gemm_plan *plan, const tl_gemm_args *p, void *packed_a) {
    const size_t mr = plan->mr, nr = plan->nr;
    plan->matrix->pack(mr, p->m, p->k, p->a, p->a_row_stride, p->a_column_stride, packed_a);
    for (size_t column = 0; column < p->n; column += nr) {
        for (size_t row = 0; row < p->m; row += mr) {
            plan->blis->multiply(tl_min_size(mr, p->m - row), tl_min_size(nr, p->n - column), p->k,
                                 at(plan, packed_a, row, (int64_t)p->k, 0, 0),
                                 at(plan, p->b, column, (int64_t)p->k, 0, 0), p->accumulates,
                                 at(plan, p->c, row, p->c_row_stride, column, 1), p->c_row_stride,
                                 1);
        }
    }
}

/* The same on Tenlane's kernel, from a copy of the rows that spreads them over the cache. */
static void copied_rows(const tl_gemm_plan *plan, tl_gemm_args p, char *copy) {
    size_t bytes = p.k * plan->size, stride = tl_size_aligned(bytes) | TL_ALIGNMENT;
    for (size_t row = 0; row < p.m; row++) {
        memcpy(copy + row * stride, at(plan, p.a, row, p.a_row_stride, 0, 0), bytes);
    }
    p.a = copy;
    p.a_row_stride = (int64_t)(stride / plan->size);
    plan->product->multiply(&p);
}

static void by_packing(const tl_gemm_plan *plan, const tl_gemm_args *p, void *scratch) {
    size_t block_k = tl_even_block(p->k, TL_KC);
    size_t block_m = tl_round_up(tl_divide_up(p->m, tl_divide_up(p->m, TL_MC)), plan->mr);
    tl_gemm_args part = *p;
    part.b = scratch;
    part.packed = true;
    for (size_t start = 0; start < p->k; start += block_k) {
        part.k = tl_min_size(block_k, p->k - start);
        part.accumulates = start != 0;
        plan->matrix->pack(plan->nr, p->n, part.k, at(plan, p->b, start, p->b_row_stride, 0, 0),
                           plan->b_column_stride, p->b_row_stride, scratch);
        for (size_t row = 0; row < p->m; row += block_m) {
            part.m = tl_min_size(block_m, p->m - row);
            part.a = at(plan, p->a, row, p->a_row_stride, start, p->a_column_stride);
            part.c = at(plan, p->c, row, p->c_row_stride, 0, 0);
            char *spare = (char *)scratch + packed_b_bytes(plan);
            if (plan->blis != NULL) {
                blis_rows(plan, &part, spare);
            } else if (tl_left_collides(plan, p)) {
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
        part.spare = scratch;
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
        return plan->whole.packs || ragged ? TL_SPARE_BYTES : 0;
    }
    if (plan->method == TL_BY_GEMV) {
        return tl_gemv_needs_spare(&plan->whole) ? TL_SPARE_BYTES : 0;
    }
    size_t a_bytes = (TL_MC + 2 * plan->mr) * (TL_KC * plan->size + TL_ALIGNMENT);
    return plan->method == TL_BY_PACKING ? packed_b_bytes(plan) + a_bytes : 0;
}
