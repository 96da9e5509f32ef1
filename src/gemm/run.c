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
static size_t most_unpacked_rows(const tl_gemm_plan *plan) {
    const tl_gemm_args *args = &plan->whole;
    bool favoured = plan->product->packing_rows != SIZE_MAX && args->a_column_stride == 1;
    if (args->n * args->k * plan->size <= 64 << 10) {
        return favoured ? plan->product->packing_rows : SIZE_MAX;
    }
    /* The narrower tiles lose what they fetch ahead of rows that collide in the cache. */
    bool collides = tl_stride_is_multiple_of(plan, args->b_row_stride, 1 << 10) &&
                    plan->product->nr * plan->size < 128;
    return collides || args->a_column_stride != 1 ? 2 * TL_MR : favoured ? 3 * TL_MR : 256;
}

/* With not many rows, a pass of its own would make packing a large part of the time. */
static bool packs_in_kernel(const tl_gemm_plan *plan) {
    const tl_gemm_args *args = &plan->whole;
    return plan->product->can_pack && args->a_column_stride == 1 && plan->b_column_stride == 1 &&
           args->m <= TL_MC && args->n >= 4 * plan->product->nr &&
           args->n * args->k * plan->size > 2 * TL_L1_BUDGET && !tl_a_aliases_in_cache(plan, args);
}

static tl_gemm_method choose_method(const tl_gemm_plan *plan, tl_isa isa, tl_dtype dtype) {
    const tl_gemm_args *args = &plan->whole;
    if (!tl_is_float(dtype)) {
        return TL_BY_INTEGERS;
    }
    if (args->a_column_stride == 1 && args->b_row_stride == 1 && args->m <= 4 &&
        args->k >= plan->product->nr) {
        return TL_BY_DOTS;
    }
    if (plan->gemv.kernel != NULL) {
        return TL_BY_GEMV;
    }
    if (args->a_column_stride == 1 && args->m >= 4 * TL_MR &&
        tl_is_small_n(isa, dtype, args->n, args->k, 1)) {
        return TL_BY_SMALL_N;
    }
    return args->k == 0 || (plan->b_column_stride == 1 && args->m <= most_unpacked_rows(plan))
               ? TL_BY_TILES
               : TL_BY_PACKING;
}

/* BLIS needs `a` packed too, which pays only where that is used for many columns. */
static const tl_blis_kernel *choose_blis(const tl_context *ctx, const tl_gemm_plan *plan,
                                         tl_dtype dtype) {
    const tl_gemm_args *args = &plan->whole;
    if (plan->method != TL_BY_PACKING || args->n < 128 || args->k < 128 ||
        !ctx->runtime->use_blis) {
        return NULL;
    }
    const tl_blis_kernel *blis = tl_blis_kernel_for(ctx->isa, dtype);
    bool pays = blis != NULL && args->m >= (args->a_column_stride == 1 ? blis->least_rows
                                                                       : blis->least_strided_rows);
    return pays ? blis : NULL;
}

static tl_block_limits limits_of(const tl_gemm_plan *plan, uint32_t threads) {
    if (plan->method == TL_BY_SMALL_N) {
        return (tl_block_limits){SIZE_MAX, SIZE_MAX, plan->nr, 2};
    }
    if (plan->method == TL_BY_GEMV) {
        return (tl_block_limits){SIZE_MAX, SIZE_MAX, plan->nr, 1};
    }
    if (plan->whole.packs_b) {
        return (tl_block_limits){SIZE_MAX, 256, plan->nr, 1};
    }
    if (plan->method != TL_BY_PACKING) {
        return tl_packed_limits(plan->whole.m, plan->nr);
    }
    size_t columns = plan->whole.m > TL_MC ? PACKED_COLUMNS : 128;
    /* Where only `b` is packed, threads that each take their own columns pack nothing twice. */
    if (plan->blis == NULL) {
        columns = tl_min_size(columns, tl_max_size(tl_divide_up(plan->whole.n, threads), 256));
    }
    return (tl_block_limits){SIZE_MAX, columns, plan->nr, 1};
}

tl_status tl_gemm_run(tl_context *ctx, tl_tensor a, tl_tensor b, tl_tensor c) {
    if (tl_count(&c) == 0) {
        return TL_OK;
    }
    stack_rows(&a, &b, &c);
    turn_column(&a, &b, &c);
    size_t m = (size_t)c.shape[c.rank - 2];
    size_t n = (size_t)c.shape[c.rank - 1];
    size_t k = (size_t)a.shape[a.rank - 1];
    tl_gemm_plan plan;
    plan.product = tl_product_kernels_for(ctx->isa, c.dtype);
    plan.matrix = tl_matrix_kernels_for(ctx->isa, c.dtype);
    plan.small_n = tl_small_n_kernels_for(ctx->isa);
    plan.size = tl_element_size(c.dtype);
    plan.whole = (tl_gemm_args){.m = m,
                                .n = n,
                                .k = k,
                                .a = a.data,
                                .b = b.data,
                                .c = c.data,
                                .a_row_stride = stride_of(&a, 2),
                                .a_column_stride = stride_of(&a, 1),
                                .b_row_stride = stride_of(&b, 2),
                                .c_row_stride = stride_of(&c, 2)};
    plan.b_column_stride = stride_of(&b, 1);
    bool plain = c.dtype == TL_F32 && plan.whole.a_column_stride == 1 && plan.b_column_stride == 1;
    plan.gemv = plain ? tl_gemv_choose(ctx->isa, &plan.whole) : (tl_gemv_plan){0};
    plan.method = choose_method(&plan, ctx->isa, c.dtype);
    plan.whole.kc = plan.method == TL_BY_TILES && m > 3 && n > plan.product->nr ? SHORT_BLOCK : 0;
    plan.whole.packs_b = plan.method == TL_BY_PACKING && packs_in_kernel(&plan);
    plan.method = plan.whole.packs_b ? TL_BY_TILES : plan.method;
    plan.blis = choose_blis(ctx, &plan, c.dtype);
    plan.mr = plan.blis != NULL ? plan.blis->mr : TL_MR;
    plan.nr = plan.blis != NULL ? plan.blis->nr : plan.product->nr;

    a.rank = b.rank = c.rank -= 2;
    tl_iterator_init(&plan.batch, (const tl_tensor *[]){&c, &a, &b}, 3, TL_ORDER_LOGICAL);
    size_t copies = (size_t)plan.batch.count;
    ctx->flops = 2.0 * (double)copies * (double)m * (double)n * (double)k;
    if (plan.method == TL_BY_GEMV && copies == 1 &&
        tl_gemv_should_split_k(ctx, plan.gemv, &plan.whole)) {
        return tl_gemv_split_k(ctx, plan.gemv, &plan.whole);
    }
    plan.blocks = tl_gemm_partition(ctx, copies, m, n, k, limits_of(&plan, ctx->threads));
    plan.scratch.base = NULL;
    size_t bytes = tl_gemm_scratch_bytes(&plan);
    if (bytes != 0) {
        TL_TRY(tl_scratch_per_thread(ctx, bytes, &plan.scratch));
    }
    tl_parallel(ctx, copies * plan.blocks.down * plan.blocks.across, plan.blocks.cycles,
                tl_gemm_macrokernel, &plan);
    return TL_OK;
}
