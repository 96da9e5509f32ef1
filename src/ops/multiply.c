/* Batches of matrix products on operands that are not prepared: the choice of method, by shape and
 * strides alone, and the loops of each method over one block of the result. */
#include "ops/multiply.h"

#include "kernels/blis.h"
#include "ops/blocks.h"
#include "ops/few_rows.h"
#include "tensor/iterator.h"
#include "tensor/view.h"

#include <string.h>

enum { C, A, B };

/* The rows of `a` and the columns of `b` that are packed at once: one block of the sums over them
 * fills about a third of the second-level cache, and a slice of the third. */
enum { PACKED_ROWS = TL_BLOCK_ROWS, PACKED_COLUMNS = 1024, THIN_TERMS = 2048 };

typedef struct job job;
typedef void method_fn(const job *j, const tl_product *block, void *scratch);

struct job {
    method_fn *method;
    const tl_product_kernels *product;
    const tl_matrix_kernels *matrix;
    const tl_thin_kernels *thin;
    const tl_blis_kernel *blis;
    tl_few_rows_plan few_rows;
    size_t size;   /* of an element */
    size_t mr, nr; /* the tile of BLIS's kernel, or else of Tenlane's */
    tl_product whole;
    int64_t b_step;
    tl_blocks blocks;
    tl_iterator batch;
    tl_thread_scratch scratch;
};

static void *at(const job *j, const void *base, size_t row, int64_t row_stride, size_t column,
                int64_t step) {
    return (char *)base + ((int64_t)row * row_stride + (int64_t)column * step) * (int64_t)j->size;
}

static void by_integers(const job *j, const tl_product *p, void *scratch) {
    (void)scratch;
    j->matrix->multiply_integers(p);
}

static void unpacked(const job *j, const tl_product *p, void *scratch) {
    (void)scratch;
    j->product->multiply(p);
}

static void by_few_rows(const job *j, const tl_product *p, void *scratch) {
    (void)scratch;
    j->few_rows.kernel(p, j->few_rows.block);
}

/* A few columns at a time, so that they are still in the cache for the next row. */
static void by_dots(const job *j, const tl_product *p, void *scratch) {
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

static void by_thin(const job *j, const tl_product *p, void *scratch) {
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

static size_t packed_b_bytes(const job *j) {
    size_t columns = tl_round_up(j->blocks.columns, j->nr) + j->nr;
    return tl_size_aligned(columns * tl_even_block(j->whole.k, TL_SUM_BLOCK) * j->size);
}

/* The rows of `p`, against one packed block of the sums, on BLIS's microkernel. */
static void blis_rows(const job *j, const tl_product *p, void *packed_a) {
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

/* Rows that are a multiple of a large power of two apart fall in a few of a cache's sets. */
static bool rows_apart_by(const job *j, int64_t row_stride, int64_t bytes) {
    return row_stride * (int64_t)j->size % bytes == 0;
}

static bool left_collides(const job *j, const tl_product *p) {
    return p->a_step == 1 && rows_apart_by(j, p->a_row, 8 << 10) && p->n >= 512;
}

/* The same on Tenlane's kernel, from a copy of the rows that spreads them over the cache. */
static void copied_rows(const job *j, tl_product p, char *copy) {
    size_t bytes = p.k * j->size, stride = tl_size_aligned(bytes) | TL_ALIGNMENT;
    for (size_t row = 0; row < p.m; row++) {
        memcpy(copy + row * stride, at(j, p.a, row, p.a_row, 0, 0), bytes);
    }
    p.a = copy;
    p.a_row = (int64_t)(stride / j->size);
    j->product->multiply(&p);
}

static void by_packing(const job *j, const tl_product *p, void *scratch) {
    size_t block_k = tl_even_block(p->k, TL_SUM_BLOCK);
    size_t block_m = tl_round_up(tl_divide_up(p->m, tl_divide_up(p->m, PACKED_ROWS)), j->mr);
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
            } else if (left_collides(j, p)) {
                copied_rows(j, part, spare);
            } else {
                j->product->multiply(&part);
            }
        }
    }
}

static void multiply_blocks(const void *argument, size_t begin, size_t end, uint32_t thread) {
    const job *j = argument;
    size_t per_matrix = j->blocks.down * j->blocks.across;
    void *scratch = j->scratch.base != NULL ? tl_scratch_of(j->scratch, thread) : NULL;
    tl_cursor matrices;
    tl_cursor_seek(&matrices, &j->batch, (int64_t)(begin / per_matrix));
    for (size_t item = begin, index = begin % per_matrix; item < end; item++) {
        tl_block block = tl_block_at(&j->blocks, index);
        tl_product part = j->whole;
        part.m = block.rows;
        part.n = block.columns;
        part.a = at(j, matrices.data[A], block.row, part.a_row, 0, 0);
        part.b = at(j, matrices.data[B], 0, 0, block.column, j->b_step);
        part.c = at(j, matrices.data[C], block.row, part.c_row, block.column, 1);
        j->method(j, &part, scratch);
        if (++index == per_matrix) {
            index = 0;
            tl_cursor_advance(&matrices, &j->batch, 1);
        }
    }
}

static int64_t stride_of(const tl_tensor *x, size_t from_end) {
    return x->shape[x->rank - from_end] > 1 ? x->strides[x->rank - from_end] : 1;
}

/* Where one `b` serves several matrices of `a`, their rows make one taller matrix. */
static void stack_rows(tl_tensor *a, tl_tensor *b, tl_tensor *c) {
    while (c->rank > 2 && stride_of(b, 3) == (b->shape[b->rank - 3] == 1)) {
        size_t axis = c->rank - 3;
        tl_tensor a_shape = tl_selected(a, axis, 0);
        tl_tensor c_shape = tl_selected(c, axis, 0);
        a_shape.shape[axis] = c_shape.shape[axis] = c->shape[axis] * c->shape[axis + 1];
        if (!tl_reshaped(a, a_shape.shape, a_shape.rank, &a_shape) ||
            !tl_reshaped(c, c_shape.shape, c_shape.rank, &c_shape)) {
            return;
        }
        *a = a_shape;
        *b = tl_selected(b, axis, 0);
        *c = c_shape;
    }
}

/* A single column is done as a single row, along which the kernels have their vectors. */
static void turn_column(tl_tensor *a, tl_tensor *b, tl_tensor *c) {
    size_t last = c->rank - 1;
    if (c->shape[last] == 1 && stride_of(c, 2) == 1 && tl_is_float(c->dtype)) {
        tl_tensor left = tl_transposed(b, last - 1, last);
        *b = tl_transposed(a, last - 1, last);
        *a = left;
        *c = tl_transposed(c, last - 1, last);
    }
}

/* Packing pays when each element of `b` is used by many rows, and lies far from the last. */
static size_t most_unpacked_rows(const job *j) {
    const tl_product *p = &j->whole;
    bool favoured = j->product->packing_rows != SIZE_MAX && p->a_step == 1;
    if (p->n * p->k * j->size <= 64 << 10) {
        return favoured ? j->product->packing_rows : SIZE_MAX;
    }
    /* The narrower tiles lose what they fetch ahead of rows that collide in the cache. */
    bool collides = rows_apart_by(j, p->b_row, 1 << 10) && j->product->panel * j->size < 128;
    return collides || p->a_step != 1 ? 2 * TL_TILE_ROWS : favoured ? 3 * TL_TILE_ROWS : 256;
}

/* With not many rows, a pass of its own would make packing a large part of the time. */
static bool packs_in_kernel(const job *j) {
    const tl_product *p = &j->whole;
    return j->product->can_pack && p->a_step == 1 && j->b_step == 1 && p->m <= PACKED_ROWS &&
           p->n >= 4 * j->product->panel && p->n * p->k * j->size > 2 * TL_FIRST_LEVEL &&
           !left_collides(j, p);
}

static method_fn *choose_method(const job *j, tl_isa isa, tl_dtype dtype) {
    const tl_product *p = &j->whole;
    if (!tl_is_float(dtype)) {
        return by_integers;
    }
    if (p->a_step == 1 && p->b_row == 1 && p->m <= 4 && p->k >= j->product->panel) {
        return by_dots;
    }
    if (j->few_rows.kernel != NULL) {
        return by_few_rows;
    }
    if (p->a_step == 1 && p->m >= 4 * TL_TILE_ROWS && tl_is_thin(isa, dtype, p->n, p->k, 1)) {
        return by_thin;
    }
    return p->k == 0 || (j->b_step == 1 && p->m <= most_unpacked_rows(j)) ? unpacked : by_packing;
}

/* BLIS needs `a` packed too, which pays only where that is used for many columns. */
static const tl_blis_kernel *choose_blis(const tl_context *ctx, const job *j, tl_dtype dtype) {
    const tl_product *p = &j->whole;
    if (j->method != by_packing || p->n < 128 || p->k < 128 || !ctx->runtime->use_blis) {
        return NULL;
    }
    const tl_blis_kernel *blis = tl_blis_kernel_for(ctx->isa, dtype);
    bool pays =
        blis != NULL && p->m >= (p->a_step == 1 ? blis->least_rows : blis->least_strided_rows);
    return pays ? blis : NULL;
}

static tl_block_limits limits_of(const job *j, uint32_t threads) {
    if (j->method == by_thin) {
        return (tl_block_limits){SIZE_MAX, SIZE_MAX, j->nr, 2};
    }
    if (j->method == by_few_rows) {
        return (tl_block_limits){SIZE_MAX, SIZE_MAX, j->nr, 1};
    }
    if (j->whole.packs) {
        return (tl_block_limits){SIZE_MAX, 256, j->nr, 1};
    }
    if (j->method != by_packing) {
        return tl_packed_limits(j->whole.m, j->nr);
    }
    size_t columns = j->whole.m > PACKED_ROWS ? PACKED_COLUMNS : 128;
    /* Where only `b` is packed, threads that each take their own columns pack nothing twice. */
    if (j->blis == NULL) {
        columns = tl_min_size(columns, tl_max_size(tl_divide_up(j->whole.n, threads), 256));
    }
    return (tl_block_limits){SIZE_MAX, columns, j->nr, 1};
}

/* For each thread. */
static size_t scratch_bytes(const job *j) {
    if (j->method == by_thin) {
        size_t terms = tl_round_up(tl_min_size(j->whole.k, THIN_TERMS), TL_QUAD);
        return terms * j->thin->most_columns * j->size;
    }
    size_t a_bytes = (PACKED_ROWS + 2 * j->mr) * (TL_SUM_BLOCK * j->size + TL_ALIGNMENT);
    return j->method == by_packing ? packed_b_bytes(j) + a_bytes : 0;
}

tl_status tl_multiply(tl_context *ctx, tl_tensor a, tl_tensor b, tl_tensor c) {
    if (tl_count(&c) == 0) {
        return TL_OK;
    }
    stack_rows(&a, &b, &c);
    turn_column(&a, &b, &c);
    size_t m = (size_t)c.shape[c.rank - 2];
    size_t n = (size_t)c.shape[c.rank - 1];
    size_t k = (size_t)a.shape[a.rank - 1];
    job j;
    j.product = tl_product_kernels_for(ctx->isa, c.dtype);
    j.matrix = tl_matrix_kernels_for(ctx->isa, c.dtype);
    j.thin = tl_thin_kernels_for(ctx->isa);
    j.size = tl_element_size(c.dtype);
    j.whole = (tl_product){.m = m,
                           .n = n,
                           .k = k,
                           .a = a.data,
                           .b = b.data,
                           .c = c.data,
                           .a_row = stride_of(&a, 2),
                           .a_step = stride_of(&a, 1),
                           .b_row = stride_of(&b, 2),
                           .c_row = stride_of(&c, 2)};
    j.b_step = stride_of(&b, 1);
    bool plain = c.dtype == TL_F32 && j.whole.a_step == 1 && j.b_step == 1;
    j.few_rows = plain ? tl_plan_few_rows(ctx->isa, &j.whole) : (tl_few_rows_plan){0};
    j.method = choose_method(&j, ctx->isa, c.dtype);
    j.whole.short_blocks = j.method == unpacked && m > 3 && n > j.product->panel;
    j.whole.packs = j.method == by_packing && packs_in_kernel(&j);
    j.method = j.whole.packs ? unpacked : j.method;
    j.blis = choose_blis(ctx, &j, c.dtype);
    j.mr = j.blis != NULL ? j.blis->mr : TL_TILE_ROWS;
    j.nr = j.blis != NULL ? j.blis->nr : j.product->panel;

    a.rank = b.rank = c.rank -= 2;
    tl_iterator_init(&j.batch, (const tl_tensor *[]){&c, &a, &b}, 3, TL_ORDER_LOGICAL);
    size_t copies = (size_t)j.batch.count;
    ctx->flops = 2.0 * (double)copies * (double)m * (double)n * (double)k;
    if (j.method == by_few_rows && copies == 1 &&
        tl_has_terms_to_share(ctx, j.few_rows, &j.whole)) {
        return tl_share_terms(ctx, j.few_rows, &j.whole);
    }
    j.blocks = tl_cut_product(ctx, copies, m, n, k, limits_of(&j, ctx->threads));
    j.scratch.base = NULL;
    size_t bytes = scratch_bytes(&j);
    if (bytes != 0) {
        TL_TRY(tl_scratch_per_thread(ctx, bytes, &j.scratch));
    }
    tl_parallel(ctx, copies * j.blocks.down * j.blocks.across, j.blocks.cycles, multiply_blocks,
                &j);
    return TL_OK;
}
