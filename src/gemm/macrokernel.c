/* The loops of each method of an unprepared product, over one block of the result. */
#include "gemm/macrokernel.h"

#include <string.h>

enum { C, A, B };

enum { THIN_TERMS = 2048 }; /* packed at once */

static void *at(const tl_multiplying *j, const void *base, size_t row, int64_t row_stride,
                size_t column, int64_t step) {
    return (char *)base + ((int64_t)row * row_stride + (int64_t)column * step) * (int64_t)j->size;
}

static void by_integers(const tl_multiplying *j, const tl_product *p, void *scratch) {
    (void)scratch;
    j->matrix->multiply_integers(p);
}

static void by_tiles(const tl_multiplying *j, const tl_product *p, void *scratch) {
    (void)scratch;
    j->product->multiply(p);
}

static void by_few_rows(const tl_multiplying *j, const tl_product *p, void *scratch) {
    (void)scratch;
    j->few_rows.kernel(p, j->few_rows.block);
}

/* A few columns at a time, so that they are still in the cache for the next row. */
static void by_dots(const tl_multiplying *j, const tl_product *p, void *scratch) {
    (void)scratch;
    size_t step = p->m == 1 ? p->n : j->product->panel;
    for (size_t column = 0; column < p->n; column += step) {
        for (size_t row = 0; row < p->m; row++) {
            j->matrix->dots(tl_min_size(step, p->n - column), p->k,
                            at(j, p->a, row, p->a_row, 0, 0), at(j, p->b, 0, 0, column, j->b_step),
                            j->b_step, at(j, p->c, row, p->c_row, column, 1));
        }
    }
}

static void by_thin(const tl_multiplying *j, const tl_product *p, void *scratch) {
    size_t block_k = tl_round_up(tl_even_block(p->k, THIN_TERMS), TL_QUAD);
    tl_product part = *p;
    part.b = scratch;
    for (size_t start = 0; start < p->k; start += block_k) {
        part.k = tl_min_size(block_k, p->k - start);
        part.a = at(j, p->a, 0, 0, start, 1);
        part.accumulates = start != 0;
        j->thin->pack(p->n, part.k, at(j, p->b, start, p->b_row, 0, 0), j->b_step, p->b_row,
                      scratch);
        j->thin->multiply(&part);
    }
}

static size_t packed_b_bytes(const tl_multiplying *j) {
    size_t columns = tl_round_up(j->blocks.columns, j->nr) + j->nr;
    return tl_size_aligned(columns * tl_even_block(j->whole.k, TL_SUM_BLOCK) * j->size);
}

/* The rows of `p`, against one packed block of the sums, on BLIS's microkernel. */
static void blis_rows(const tl_multiplying *j, const tl_product *p, void *packed_a) {
    const size_t mr = j->mr, nr = j->nr;
    j->matrix->pack(mr, p->m, p->k, p->a, p->a_row, p->a_step, packed_a);
    for (size_t column = 0; column < p->n; column += nr) {
        for (size_t row = 0; row < p->m; row += mr) {
            j->blis->multiply(tl_min_size(mr, p->m - row), tl_min_size(nr, p->n - column), p->k,
                              at(j, packed_a, row, (int64_t)p->k, 0, 0),
                              at(j, p->b, column, (int64_t)p->k, 0, 0), p->accumulates,
                              at(j, p->c, row, p->c_row, column, 1), p->c_row, 1);
        }
    }
}

/* The same on Tenlane's kernel, from a copy of the rows that spreads them over the cache. */
static void copied_rows(const tl_multiplying *j, tl_product p, char *copy) {
    size_t bytes = p.k * j->size, stride = tl_size_aligned(bytes) | TL_ALIGNMENT;
    for (size_t row = 0; row < p.m; row++) {
        memcpy(copy + row * stride, at(j, p.a, row, p.a_row, 0, 0), bytes);
    }
    p.a = copy;
    p.a_row = (int64_t)(stride / j->size);
    j->product->multiply(&p);
}

static void by_packing(const tl_multiplying *j, const tl_product *p, void *scratch) {
    size_t block_k = tl_even_block(p->k, TL_SUM_BLOCK);
    size_t block_m = tl_round_up(tl_divide_up(p->m, tl_divide_up(p->m, TL_BLOCK_ROWS)), j->mr);
    tl_product part = *p;
    part.b = scratch;
    part.packed = true;
    for (size_t start = 0; start < p->k; start += block_k) {
        part.k = tl_min_size(block_k, p->k - start);
        part.accumulates = start != 0;
        j->matrix->pack(j->nr, p->n, part.k, at(j, p->b, start, p->b_row, 0, 0), j->b_step,
                        p->b_row, scratch);
        for (size_t row = 0; row < p->m; row += block_m) {
            part.m = tl_min_size(block_m, p->m - row);
            part.a = at(j, p->a, row, p->a_row, start, p->a_step);
            part.c = at(j, p->c, row, p->c_row, 0, 0);
            char *spare = (char *)scratch + packed_b_bytes(j);
            if (j->blis != NULL) {
                blis_rows(j, &part, spare);
            } else if (tl_left_collides(j, p)) {
                copied_rows(j, part, spare);
            } else {
                j->product->multiply(&part);
            }
        }
    }
}

void tl_multiply_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    static void (*const methods[])(const tl_multiplying *, const tl_product *, void *) = {
        [TL_BY_INTEGERS] = by_integers, [TL_BY_TILES] = by_tiles, [TL_BY_FEW_ROWS] = by_few_rows,
        [TL_BY_DOTS] = by_dots,         [TL_BY_THIN] = by_thin,   [TL_BY_PACKING] = by_packing};
    const tl_multiplying *j = argument;
    size_t per_matrix = j->blocks.down * j->blocks.across;
    void *scratch = j->scratch.base != NULL ? tl_scratch_of(j->scratch, thread) : NULL;
    tl_cursor matrices;
    tl_cursor_seek(&matrices, &j->batch, (int64_t)(begin / per_matrix));
    for (size_t item = begin, index = begin % per_matrix; item < end; item++) {
        tl_block block = tl_block_at(&j->blocks, index);
        tl_product part = j->whole;
        part.m = block.rows;
        part.n = block.columns;
        part.spare = scratch;
        part.a = at(j, matrices.data[A], block.row, part.a_row, 0, 0);
        part.b = at(j, matrices.data[B], 0, 0, block.column, j->b_step);
        part.c = at(j, matrices.data[C], block.row, part.c_row, block.column, 1);
        methods[j->method](j, &part, scratch);
        if (++index == per_matrix) {
            index = 0;
            tl_cursor_advance(&matrices, &j->batch, 1);
        }
    }
}

size_t tl_multiplying_scratch_bytes(const tl_multiplying *j) {
    if (j->method == TL_BY_THIN) {
        size_t terms = tl_round_up(tl_min_size(j->whole.k, THIN_TERMS), TL_QUAD);
        return terms * j->thin->most_columns * j->size;
    }
    if (j->method == TL_BY_TILES) {
        bool ragged = j->whole.k > TL_SHORT_SUMS && j->whole.n % j->product->panel != 0;
        return j->whole.packs || ragged ? TL_SPARE_BYTES : 0;
    }
    if (j->method == TL_BY_FEW_ROWS) {
        return tl_few_rows_need_spare(&j->whole) ? TL_SPARE_BYTES : 0;
    }
    size_t a_bytes = (TL_BLOCK_ROWS + 2 * j->mr) * (TL_SUM_BLOCK * j->size + TL_ALIGNMENT);
    return j->method == TL_BY_PACKING ? packed_b_bytes(j) + a_bytes : 0;
}
