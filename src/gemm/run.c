/* Batches of matrix products on operands that are not prepared: the choice of method, by shape and
 * strides alone. */
#include "gemm/run.h"

#include "gemm/macrokernel.h"
#include "tensor/view.h"

/* The columns of `b` that are packed at once: one block of the sums over them fills a slice of the
 * third-level cache. */
enum { PACKED_COLUMNS = 1024 };

/* So few terms of a plain `b` stay in the first-level cache from tile to tile. */
enum { SHORT_BLOCK = 96 };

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
static size_t most_unpacked_rows(const tl_multiplying *j) {
    const tl_product *p = &j->whole;
    bool favoured = j->product->packing_rows != SIZE_MAX && p->a_step == 1;
    if (p->n * p->k * j->size <= 64 << 10) {
        return favoured ? j->product->packing_rows : SIZE_MAX;
    }
    /* The narrower tiles lose what they fetch ahead of rows that collide in the cache. */
    bool collides = tl_rows_apart_by(j, p->b_row, 1 << 10) && j->product->panel * j->size < 128;
    return collides || p->a_step != 1 ? 2 * TL_TILE_ROWS : favoured ? 3 * TL_TILE_ROWS : 256;
}

/* With not many rows, a pass of its own would make packing a large part of the time. */
static bool packs_in_kernel(const tl_multiplying *j) {
    const tl_product *p = &j->whole;
    return j->product->can_pack && p->a_step == 1 && j->b_step == 1 && p->m <= TL_BLOCK_ROWS &&
           p->n >= 4 * j->product->panel && p->n * p->k * j->size > 2 * TL_FIRST_LEVEL &&
           !tl_left_collides(j, p);
}

static tl_multiply_method choose_method(const tl_multiplying *j, tl_isa isa, tl_dtype dtype) {
    const tl_product *p = &j->whole;
    if (!tl_is_float(dtype)) {
        return TL_BY_INTEGERS;
    }
    if (p->a_step == 1 && p->b_row == 1 && p->m <= 4 && p->k >= j->product->panel) {
        return TL_BY_DOTS;
    }
    if (j->few_rows.kernel != NULL) {
        return TL_BY_FEW_ROWS;
    }
    if (p->a_step == 1 && p->m >= 4 * TL_TILE_ROWS && tl_is_thin(isa, dtype, p->n, p->k, 1)) {
        return TL_BY_THIN;
    }
    return p->k == 0 || (j->b_step == 1 && p->m <= most_unpacked_rows(j)) ? TL_BY_TILES
                                                                          : TL_BY_PACKING;
}

/* BLIS needs `a` packed too, which pays only where that is used for many columns. */
static const tl_blis_kernel *choose_blis(const tl_context *ctx, const tl_multiplying *j,
                                         tl_dtype dtype) {
    const tl_product *p = &j->whole;
    if (j->method != TL_BY_PACKING || p->n < 128 || p->k < 128 || !ctx->runtime->use_blis) {
        return NULL;
    }
    const tl_blis_kernel *blis = tl_blis_kernel_for(ctx->isa, dtype);
    bool pays =
        blis != NULL && p->m >= (p->a_step == 1 ? blis->least_rows : blis->least_strided_rows);
    return pays ? blis : NULL;
}

static tl_block_limits limits_of(const tl_multiplying *j, uint32_t threads) {
    if (j->method == TL_BY_THIN) {
        return (tl_block_limits){SIZE_MAX, SIZE_MAX, j->nr, 2};
    }
    if (j->method == TL_BY_FEW_ROWS) {
        return (tl_block_limits){SIZE_MAX, SIZE_MAX, j->nr, 1};
    }
    if (j->whole.packs) {
        return (tl_block_limits){SIZE_MAX, 256, j->nr, 1};
    }
    if (j->method != TL_BY_PACKING) {
        return tl_packed_limits(j->whole.m, j->nr);
    }
    size_t columns = j->whole.m > TL_BLOCK_ROWS ? PACKED_COLUMNS : 128;
    /* Where only `b` is packed, threads that each take their own columns pack nothing twice. */
    if (j->blis == NULL) {
        columns = tl_min_size(columns, tl_max_size(tl_divide_up(j->whole.n, threads), 256));
    }
    return (tl_block_limits){SIZE_MAX, columns, j->nr, 1};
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
    tl_multiplying j;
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
    j.whole.block = j.method == TL_BY_TILES && m > 3 && n > j.product->panel ? SHORT_BLOCK : 0;
    j.whole.packs = j.method == TL_BY_PACKING && packs_in_kernel(&j);
    j.method = j.whole.packs ? TL_BY_TILES : j.method;
    j.blis = choose_blis(ctx, &j, c.dtype);
    j.mr = j.blis != NULL ? j.blis->mr : TL_TILE_ROWS;
    j.nr = j.blis != NULL ? j.blis->nr : j.product->panel;

    a.rank = b.rank = c.rank -= 2;
    tl_iterator_init(&j.batch, (const tl_tensor *[]){&c, &a, &b}, 3, TL_ORDER_LOGICAL);
    size_t copies = (size_t)j.batch.count;
    ctx->flops = 2.0 * (double)copies * (double)m * (double)n * (double)k;
    if (j.method == TL_BY_FEW_ROWS && copies == 1 &&
        tl_has_terms_to_share(ctx, j.few_rows, &j.whole)) {
        return tl_share_terms(ctx, j.few_rows, &j.whole);
    }
    j.blocks = tl_cut_product(ctx, copies, m, n, k, limits_of(&j, ctx->threads));
    j.scratch.base = NULL;
    size_t bytes = tl_multiplying_scratch_bytes(&j);
    if (bytes != 0) {
        TL_TRY(tl_scratch_per_thread(ctx, bytes, &j.scratch));
    }
    tl_parallel(ctx, copies * j.blocks.down * j.blocks.across, j.blocks.cycles, tl_multiply_blocks,
                &j);
    return TL_OK;
}
